module github.com/dra-rdma/dra-driver-rdma/hack/tools/kind

go 1.27.0

tool sigs.k8s.io/kind

require (
	al.essio.dev/pkg/shellescape v1.6.0 // indirect
	github.com/evanphx/json-patch/v5 v5.9.11 // indirect
	github.com/inconshreveable/mousetrap v1.1.0 // indirect
	github.com/kr/pretty v0.3.1 // indirect
	github.com/mattn/go-isatty v0.0.24 // indirect
	github.com/pelletier/go-toml/v2 v2.2.2 // indirect
	github.com/pkg/errors v0.9.1 // indirect
	github.com/spf13/cobra v1.10.2 // indirect
	github.com/spf13/pflag v1.0.10 // indirect
	go.yaml.in/yaml/v4 v4.0.0 // indirect
	golang.org/x/sys v0.30.0 // indirect
	sigs.k8s.io/kind v0.34.0 // indirect
	sigs.k8s.io/yaml v1.4.0 // indirect
)
