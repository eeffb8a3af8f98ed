# ReadOnlyMany does not make a mount read-only, and a pod may choose the daemon's user. With write
# access, it could replace its tenant's socket or fill the node's /run.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: peermap-read-only
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  validations:
    - expression: >-
        object.spec.?volumes.orValue([]).all(volume,
          volume.?persistentVolumeClaim.claimName.orValue('') != 'peermap' ||
          volume.persistentVolumeClaim.?readOnly.orValue(false))
      message: "the claim peermap must be used with readOnly: true"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: peermap-read-only
spec:
  policyName: peermap-read-only
  validationActions: [Deny]
