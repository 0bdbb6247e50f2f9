# An Open MPI job on two nodes. It needs no policy. First make the key with which
# mpirun starts its ranks:
#   ssh-keygen -t ed25519 -N '' -f key
#   kubectl create secret generic mpi --from-file=key --from-file=key.pub
# To see the result: kubectl logs -l job-name=mpi --tail 20
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: mpi
spec:
  spec:
    devices:
      requests:
      - {name: rdma, exactly: {deviceClassName: dra.rdma}}
---
# Gives the pods the names mpi-0.mpi and mpi-1.mpi.
apiVersion: v1
kind: Service
metadata:
  name: mpi
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: mpi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: mpi
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  # The job has succeeded when mpirun has.
  successPolicy: {rules: [{succeededIndexes: "0"}]}
  template:
    spec:
      subdomain: mpi
      restartPolicy: Never
      resourceClaims:
      - {name: rdma, resourceClaimTemplateName: mpi}
      containers:
      - name: main
        # Any image with Open MPI 5, NetPIPE for it, UCX, OpenSSH and a user 1000. This one is the lab's.
        image: localhost/rdma-workload:lab
        command:
        - sh
        - -ec
        - |
          if [ "$JOB_COMPLETION_INDEX" != 0 ]; then
            # sshd gives a rank an empty environment. These variables differ from pod to
            # pod, so they must come from here, and not from mpirun's -x.
            variables=$(env | grep -E '^(RDMA|UCX|FI|NCCL|NVSHMEM|OMPI)_' | xargs)
            exec /usr/sbin/sshd -De -f /dev/null -p 2222 -h /ssh/key -o PidFile=none -o StrictModes=no \
              -o AuthorizedKeysFile=/ssh/key.pub -o "SetEnv=$variables"
          fi
          echo "* $(cat /ssh/key.pub)" >/tmp/known_hosts
          ssh="ssh -p 2222 -i /ssh/key -o ConnectTimeout=10 -o UserKnownHostsFile=/tmp/known_hosts"
          for attempt in $(seq 100); do $ssh mpi-1.mpi true && break; sleep 2; done
          # Debian's and Ubuntu's Open MPI have UCX turned off, unless the job names it.
          # UCX splits a blocking send between devices only from 256 KiB.
          mpirun --mca pml ucx --mca plm_rsh_agent "$ssh" --prtemca prte_keep_fqdn_hostnames 1 \
            --host localhost,mpi-1.mpi NPopenmpi -l 262144 -u 262144 -p 0 -n 5 -o /tmp/result
        resources:
          claims: [{name: rdma}]
        securityContext:
          runAsUser: 1000
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
        - {name: ssh, mountPath: /ssh}
      volumes:
      - {name: ssh, secret: {secretName: mpi}}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector: {matchLabels: {job-name: mpi}}
