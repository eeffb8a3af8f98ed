config_setting(
    name = "asan",
    define_values = {"sanitizer": "asan"},
    visibility = ["//tests:__subpackages__"],
)
