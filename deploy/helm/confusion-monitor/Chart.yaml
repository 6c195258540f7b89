apiVersion: v2
name: confusion-monitor
description: Exact confusion matrices from late labels, and alerts that name the cause.
type: application
version: 0.1.0
appVersion: "0.1.0"
