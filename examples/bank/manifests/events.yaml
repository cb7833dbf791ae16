apiVersion: v1
kind: Secret
metadata:
  name: accounts-db
  namespace: bank
  labels: {sagamesh.io/readable: "true"}
stringData: {url: "postgres://postgres:example@postgres/postgres"}
---
apiVersion: sagamesh.io/v1alpha1
kind: Outbox
metadata: {name: accounts, namespace: bank}
spec:
  postgres: {urlFrom: {name: accounts-db, key: url}}
  topic: accounts
---
apiVersion: sagamesh.io/v1alpha1
kind: Subscription
metadata: {name: fraud, namespace: bank}
spec:
  topic: accounts
  types: [MovementRecorded]
  deliver: {url: "http://fraud/events"}
---
apiVersion: sagamesh.io/v1alpha1
kind: Subscription
metadata: {name: notifications, namespace: bank}
spec:
  topic: accounts
  types: [MovementRecorded, DebitReversed]
  deliver: {url: "http://notifications/events"}
  onFailure: deadLetter          # one lost message should not hold up an account's later ones
---
# Compliance lives in another namespace, and may read the topic only because this says so.
apiVersion: sagamesh.io/v1alpha1
kind: Topic
metadata: {name: accounts, namespace: bank}
spec: {readers: [audit]}
---
apiVersion: sagamesh.io/v1alpha1
kind: Subscription
metadata: {name: compliance, namespace: audit}
spec:
  topic: accounts.bank
  deliver: {url: "http://compliance/events", idempotent: true}
---
# However often a return is reported, it starts one run.
apiVersion: sagamesh.io/v1alpha1
kind: Subscription
metadata: {name: returns, namespace: bank}
spec:
  topic: accounts
  types: [DebitReturned]
  start: {saga: returned-debit, id: "${event.data.account}/${event.data.reference}"}
---
# The credit cannot be erased, since others have acted on it. It is answered by a second movement.
apiVersion: sagamesh.io/v1alpha1
kind: Saga
metadata: {name: returned-debit, namespace: bank}
spec:
  steps:
    - name: reverse
      kind: retriable
      action:
        method: PUT
        url: http://accounts/accounts/${input.account}/movements/return-of-${input.reference}
        body: {amount: "${-input.amount}"}
    - name: fee
      kind: retriable
      action:
        method: PUT
        url: http://accounts/accounts/${input.account}/movements/fee-for-${input.reference}
        body: {amount: -300}
    - name: tell
      kind: retriable
      action: {publish: {topic: accounts, type: DebitReversed, key: "${input.account}", data: "${input}"}}
