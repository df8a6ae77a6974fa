# All that `shoal submit`, `queue`, `logs` and `cancel` need in a namespace:
#
#   kubectl apply -n NAMESPACE -f deploy/kubernetes/submitter-role.yaml
#   kubectl create rolebinding -n NAMESPACE NAME --role shoal-submitter --user USER
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shoal-submitter
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, patch, delete]
  - apiGroups: [""]
    resources: [services, secrets]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, list]
  - apiGroups: [""]
    resources: [pods, pods/log, events]
    verbs: [get, list]
