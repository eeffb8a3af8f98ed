apiVersion: v2
name: peermap
description: A daemon on every node, through which pods share GPU memory
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
