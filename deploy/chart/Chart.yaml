apiVersion: v2
name: hiprofiler
description: Profiles every node all the time, for OTLP, Pyroscope, Prometheus and Parquet
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
