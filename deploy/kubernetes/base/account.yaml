# On AWS, attach the IAM role to this service account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pixmill
automountServiceAccountToken: false
