apiVersion: v2
name: flakesift
description: A flakesift coordinator, and a pool of workers that follows the load
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
