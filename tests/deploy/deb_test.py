"""The .deb's life under dpkg, on a machine with a real systemd."""

from tests.deploy import sandbox

DEB = "/opt/dist/peermap.deb"
CONFIG = "/etc/peermap/peermapd.conf"


def program(service):
    return str(service.machine.path(f"/proc/{service['MainPID']}/exe").readlink())


def test_an_upgrade_restarts_it_and_keeps_memory_and_settings(installed):
    machine = installed.machine
    machine.write(CONFIG, "instance = edited\n")
    machine.client("publish", "weights", "the bytes")
    installed.wait_for_store(1)
    pid = installed["MainPID"]

    machine.run("dpkg", "--unpack", DEB)
    assert (installed["MainPID"], program(installed)) == (pid, "/usr/bin/peermapd (deleted)")
    machine.run("dpkg", "--configure", "peermap")
    assert program(installed) == "/usr/bin/peermapd"
    assert machine.client("read", "weights").stdout == "the bytes"
    assert machine.path(CONFIG).read_text() == "instance = edited\n"


def test_an_upgrade_leaves_it_running_if_the_settings_are_wrong(installed):
    machine = installed.machine
    machine.client("publish", "weights", "the bytes")
    pid = installed["MainPID"]
    machine.write(CONFIG, "log-levle = debug\n")
    upgrade = machine.run("dpkg", "--install", DEB)
    assert f"{CONFIG}:1" in upgrade.stderr
    assert "the old daemon keeps running" in upgrade.stderr
    assert installed["MainPID"] == pid
    assert machine.client("read", "weights").stdout == "the bytes"


def test_an_upgrade_does_not_enable_what_the_operator_has_disabled(installed):
    assert installed.systemctl("is-enabled", "peermap.socket").stdout == "enabled\n"
    installed.systemctl("disable", "--now", "peermap.socket")
    installed.machine.run("dpkg", "--install", DEB)
    state = installed.systemctl("show", "-p", "UnitFileState,ActiveState", "peermap.socket")
    assert set(state.stdout.split()) == {"UnitFileState=disabled", "ActiveState=inactive"}


def test_removing_keeps_the_settings_and_purging_keeps_nothing(installed):
    machine = installed.machine
    machine.client("publish", "weights", "the bytes")
    pid = installed["MainPID"]
    listed = machine.run("dpkg", "--listfiles", "peermap").stdout.splitlines()
    ours = [path for path in listed if "peermap" in path]
    assert machine.run("dpkg", "--verify", "peermap").stdout == ""

    machine.run("dpkg", "--remove", "peermap")
    assert not machine.path(f"/proc/{pid}").exists()
    assert not machine.path("/run/peermap/peermap.sock").exists()
    assert machine.path(CONFIG).exists()

    machine.run("dpkg", "--purge", "peermap")
    assert [path for path in ours if machine.path(path).exists()] == []
    assert machine.run("find", "/etc", "/run/", "/var", "-name", "*peermap*").stdout == ""


def test_projects_build_against_it_with_no_settings(installed):
    sandbox.require("/usr/bin/g++", "/usr/bin/cmake", "/usr/bin/make", "/usr/bin/pkg-config")
    machine = installed.machine
    for source in (sandbox.HERE / "projects").iterdir():
        machine.write(f"/tmp/project/{source.name}", source.read_text())
    machine.run("make", "-C", "/tmp/project")
    machine.run("cmake", "-S", "/tmp/project", "-B", "/tmp/build")
    machine.run("cmake", "--build", "/tmp/build")
    for built in ("/tmp/project/ping", "/tmp/build/share"):
        assert machine.run(built).stdout == "it works\n"
