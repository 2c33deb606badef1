apiVersion: v2
name: allotter
description: A scheduler for batch and GPU pods, with queues, gangs and preemption
type: application
version: 0.1.0
appVersion: 0.1.0
# The first release with ValidatingAdmissionPolicy v1.
kubeVersion: ">=1.30.0-0"
