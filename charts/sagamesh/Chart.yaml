apiVersion: v2
name: sagamesh
description: Sagas that end done or undone, and calls that are safe to retry, with no SDK in your services.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
annotations:
  licenses: Apache-2.0
