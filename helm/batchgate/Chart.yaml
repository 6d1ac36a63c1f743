apiVersion: v2
name: batchgate
description: Batches, schedules and answers for every item between a Kafka topic and a slow or costly destination
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
keywords: [kafka, batching, backpressure]
