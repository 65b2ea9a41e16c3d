apiVersion: v2
name: hutch
description: Sandboxes for unreviewed code behind the E2B API, as pods of Agent Sandbox
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
