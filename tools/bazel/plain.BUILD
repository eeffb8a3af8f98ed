exports_files([
    "bin/peermap",
    "bin/peermapd",
])
