# shellcheck shell=bash
# Sourced by ./dev at the root of the checkout: creates the environment of environment.yml if it is
# missing, and puts it on PATH. There is no Python before that, so this part is shell.

die() {
  printf 'dev: %s\n' "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

sha256_of() { sha256sum <"$1" | cut -d' ' -f1; }

# Downloads the pinned micromamba to $1, unless it is there. It is executable only once checked.
fetch_micromamba() {
  local program=$1 expected url actual
  read -r expected url <tools/environment/micromamba.pin
  if [[ -x $program && $(sha256_of "$program") == "$expected" ]]; then return; fi

  local download
  if have curl; then
    download=(curl --fail --silent --show-error --location --retry 3 --output)
  elif have wget; then
    download=(wget --no-verbose --tries=3 --output-document)
  else
    die "cannot fetch micromamba: install curl or wget, or put micromamba, mamba or conda on PATH"
  fi
  echo "dev: fetching $url" >&2
  if ! "${download[@]}" "$program.part" "$url"; then
    rm -f "$program.part"
    die "cannot fetch $url; check the network, or put micromamba, mamba or conda on PATH"
  fi
  actual=$(sha256_of "$program.part")
  if [[ $actual != "$expected" ]]; then
    rm -f "$program.part"
    die "refusing $url: its SHA-256 is $actual, not the pinned $expected"
  fi
  chmod +x "$program.part"
  mv "$program.part" "$program"
}

# An environment cannot be moved, so it is made in place and marked when whole. The installer
# inherits the lock, which therefore outlives a ./dev that was killed.
create_environment() (
  local prefix=$1 file=$2 installer specs wheels
  have flock || die "flock is missing: install util-linux"
  mkdir -p "$cache" || die "cannot create $cache; set XDG_CACHE_HOME to a folder that you may write"
  exec 9>"$cache/environment.lock"
  if ! flock --nonblock 9; then
    echo "dev: waiting for another ./dev to create the environment" >&2
    flock 9
  fi
  if [[ -e $prefix/.complete ]]; then return; fi

  if ! installer=$(type -P micromamba || type -P mamba || type -P conda); then
    installer=$cache/micromamba
    fetch_micromamba "$installer"
    export MAMBA_ROOT_PREFIX=$cache/mamba
  fi
  # The three installers differ in how they read a file, but agree on a list of packages.
  mapfile -t specs < <(sed -n '/- pip:$/q; /^dependencies:/,$s/^ *- *//p' "$file")
  mapfile -t wheels < <(sed -n '1,/- pip:$/d; s/^ *- *//p' "$file")
  echo "dev: creating $prefix, once" >&2
  rm -rf "$prefix"
  "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    "${specs[@]}" >&2 || die "$installer could not create the environment; run ./dev again to retry"
  if ((${#wheels[@]})); then
    "$prefix/bin/python3" -Im pip install --quiet --root-user-action=ignore --only-binary=:all: \
      "${wheels[@]}" >&2 || die "pip could not complete the environment; run ./dev again to retry"
  fi
  touch "$prefix/.complete"
)

# provide_environment VARIABLE NAME FILE: exports the prefix of FILE's environment, made if need be.
provide_environment() {
  local prefix
  prefix=$cache/$2-$(sha256_of "$3" | cut -c1-12)
  [[ -e $prefix/.complete ]] || create_environment "$prefix" "$3"
  export "$1=$prefix"
}

cache=${XDG_CACHE_HOME:-$HOME/.cache}/peermap
[[ $(uname -sm) == "Linux x86_64" ]] || die "the pinned toolchain is for Linux on x86-64"
[[ $PWD != *[[:space:]]* ]] || die "Bazel cannot build in '$PWD': move it to a path without spaces"
[[ $cache == /* && $cache != *[[:space:]]* ]] ||
  die "the toolchain cannot live in '$cache': set XDG_CACHE_HOME to an absolute path without spaces"

provide_environment PEERMAP_DEV_ENV env environment.yml

# Bazel configures its toolchain anew when PATH changes, as it would when ./dev calls ./dev.
[[ $PATH == "$PEERMAP_DEV_ENV/bin:"* ]] || PATH=$PEERMAP_DEV_ENV/bin:$PATH
export PATH JAVA_HOME=$PEERMAP_DEV_ENV/lib/jvm
export CC=$PEERMAP_DEV_ENV/bin/x86_64-conda-linux-gnu-gcc
export CXX=$PEERMAP_DEV_ENV/bin/x86_64-conda-linux-gnu-g++
