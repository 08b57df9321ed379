apiVersion: v2
name: zabra
description: A ZooKeeper-compatible ensemble whose members find each other and choose their own voters
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
