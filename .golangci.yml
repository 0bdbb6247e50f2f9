version: "2"
run:
  build-tags: [integration, kernel, e2e, bench]
linters:
  default: standard
  enable:
  - bodyclose
  - copyloopvar
  - depguard
  - errorlint
  - forbidigo
  - ginkgolinter
  - misspell
  - nilerr
  - nolintlint
  - unconvert
  - usestdlibvars
  - wastedassign
  settings:
    # The direction of imports. docs/architecture.md has the layers.
    depguard:
      rules:
        public:
          list-mode: lax
          files: ['**/api/**', '**/pkg/**', '!$test']
          deny:
          - {pkg: github.com/dra-rdma/dra-driver-rdma/internal/, desc: what others import must stand alone}
        decisions:
          list-mode: lax
          files: ['**/internal/policy/*.go', '**/internal/offer/*.go', '**/internal/history/*.go', '**/internal/quirks/*.go', '**/internal/gidtable/*.go', '**/internal/subnet/*.go', '**/internal/prepared/*.go', '**/internal/inject/*.go', '**/internal/affinity/*.go', '**/internal/fleet/*.go', '**/internal/guard/*.go', '**/internal/gpuid/*.go', '**/internal/blocks/*.go', '**/internal/sriov/*.go', '**/internal/linkstat/*.go', '**/internal/cli/fabric/*.go', '!$test']
          allow:
          - github.com/dra-rdma/dra-driver-rdma/internal/policy
          - github.com/dra-rdma/dra-driver-rdma/internal/offer
          - github.com/dra-rdma/dra-driver-rdma/internal/quirks
          - github.com/dra-rdma/dra-driver-rdma/internal/gidtable
          - github.com/dra-rdma/dra-driver-rdma/internal/subnet
          - github.com/dra-rdma/dra-driver-rdma/internal/prepared
          - github.com/dra-rdma/dra-driver-rdma/internal/fleet
          - github.com/dra-rdma/dra-driver-rdma/internal/guard
          - github.com/dra-rdma/dra-driver-rdma/internal/history
          - github.com/dra-rdma/dra-driver-rdma/internal/inject
          deny:
          - {pkg: github.com/dra-rdma/dra-driver-rdma/internal/, desc: decisions import only decisions}
          - {pkg: github.com/vishvananda/, desc: decisions do not touch the kernel}
          - {pkg: k8s.io/client-go, desc: decisions do not call the API server}
        effects:
          list-mode: lax
          files: ['**/internal/checkpoint/*.go', '**/internal/netns/*.go', '**/internal/address/*.go', '**/internal/attach/*.go', '!$test']
          allow:
          - github.com/dra-rdma/dra-driver-rdma/internal/policy
          - github.com/dra-rdma/dra-driver-rdma/internal/offer
          - github.com/dra-rdma/dra-driver-rdma/internal/quirks
          - github.com/dra-rdma/dra-driver-rdma/internal/gidtable
          - github.com/dra-rdma/dra-driver-rdma/internal/subnet
          - github.com/dra-rdma/dra-driver-rdma/internal/prepared
          - github.com/dra-rdma/dra-driver-rdma/internal/checkpoint
          - github.com/dra-rdma/dra-driver-rdma/internal/netns
          - github.com/dra-rdma/dra-driver-rdma/internal/address
          - github.com/dra-rdma/dra-driver-rdma/internal/sriov$
          deny:
          - {pkg: github.com/dra-rdma/dra-driver-rdma/internal/, desc: these know nothing of the node or the reconcile}
        node:
          list-mode: lax
          files: ['**/internal/node/**', '!$test']
          allow:
          - github.com/dra-rdma/dra-driver-rdma/internal/policy
          - github.com/dra-rdma/dra-driver-rdma/internal/offer
          - github.com/dra-rdma/dra-driver-rdma/internal/quirks
          - github.com/dra-rdma/dra-driver-rdma/internal/gidtable
          - github.com/dra-rdma/dra-driver-rdma/internal/subnet
          - github.com/dra-rdma/dra-driver-rdma/internal/prepared
          - github.com/dra-rdma/dra-driver-rdma/internal/history
          - github.com/dra-rdma/dra-driver-rdma/internal/checkpoint
          - github.com/dra-rdma/dra-driver-rdma/internal/netns
          - github.com/dra-rdma/dra-driver-rdma/internal/attach
          - github.com/dra-rdma/dra-driver-rdma/internal/sriov
          - github.com/dra-rdma/dra-driver-rdma/internal/linkstat
          - github.com/dra-rdma/dra-driver-rdma/internal/node/
          deny:
          - {pkg: github.com/dra-rdma/dra-driver-rdma/internal/, desc: node knows nothing of the reconcile or the adapters}
        below-the-wiring:
          files: ['**/internal/**', '!**/internal/plugin/*.go', '!**/internal/testing/**', '!$test']
          allow: [github.com/dra-rdma/dra-driver-rdma/internal/plugin/status/metrics]
          list-mode: lax
          deny:
          - {pkg: github.com/dra-rdma/dra-driver-rdma/internal/plugin, desc: only the wiring imports an adapter}
          - {pkg: github.com/dra-rdma/dra-driver-rdma/internal/testing, desc: it is for tests}
        off-the-node:
          files: ['**/internal/cli/**', '**/internal/controller/**', '!$test']
          deny:
          - {pkg: github.com/dra-rdma/dra-driver-rdma/internal/claim, desc: only the plugin prepares claims}
          - {pkg: github.com/dra-rdma/dra-driver-rdma/internal/attach, desc: only the plugin changes the kernel}
          - {pkg: github.com/dra-rdma/dra-driver-rdma/internal/checkpoint, desc: only the plugin opens its state}
    forbidigo:
      forbid:
      - {pattern: '^netlink\.Link(List|ByName|ByIndex)$', msg: it asks the firmware about every VF; use package netns}
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      dot-import-whitelist:
      - github.com/onsi/ginkgo/v2
      - github.com/onsi/gomega
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/dra-rdma/dra-driver-rdma]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
