package osdctest

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
)

//go:embed stage-pytorch.sh
var stageScript string

// pod gets a machine at the first connection, so that those which nobody reaches cost nothing.
type pod struct {
	name, gpuType     string
	gpus              int
	reservation, user string // "": it waits in the warm pool
	warm, starting    bool
	draining          bool // it has expired, and runs until its disk's snapshot is complete
	image, ref        string
	volume            *volume
	listens           time.Time

	boot    sync.Once
	machine *machine.Machine
}

func (r *region) newPod(name, gpuType string, gpus int) *pod {
	r.pods[name] = &pod{name: name, gpuType: gpuType, gpus: gpus}
	return r.pods[name]
}

func (r *region) deletePod(name string) {
	if pod := r.pods[name]; pod != nil && pod.machine != nil {
		pod.machine.Stop()
	}
	delete(r.pods, name)
}

var errUnknownHost = errors.New("unknown host")

// reach connects to the pod that a host name leads to.
func (s *Server) reach(fqdn string) (net.Conn, error) {
	label, domain, _ := strings.Cut(fqdn, ".")
	s.mu.Lock()
	for _, r := range s.regions {
		if r.domain != domain || r.hosts[label] == "" {
			continue
		}
		pod := r.pods[r.hosts[label]]
		listening := pod != nil && !s.config.NoSSH && time.Now().After(pod.listens)
		s.mu.Unlock()
		if listening {
			pod.boot.Do(func() { r.boot(pod) })
		}
		if !listening || pod.machine == nil {
			return nil, errors.New("connection refused")
		}
		return net.Dial("tcp", pod.machine.Addr())
	}
	s.mu.Unlock()
	return nil, errUnknownHost
}

func (r *region) boot(pod *pod) {
	r.mu.Lock()
	config, err := r.furnish(pod)
	r.mu.Unlock()
	var started *machine.Machine
	if err == nil {
		started, err = machine.Start(r.t, config)
	}
	if r.ctx.Err() != nil || !assert.NoError(r.t, err) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if pod.machine = started; r.pods[pod.name] != pod {
		started.Stop()
	}
}

// furnish gives a pod the real one's files and programs, as far as a client sees them.
func (r *region) furnish(pod *pod) (machine.Config, error) {
	host, id := pod.name, `$(hostname | sed -e 's/^gpu-dev-//')`
	if pod.warm {
		id = pod.reservation
	} else if pod.gpus == perNode(pod.gpuType) && pod.gpus > 1 && pod.gpuType != "t4" {
		host = "ip-10-0-0-7" // it uses its node's network
	}
	config := machine.Config{
		User: "dev", AuthorizedKeys: []ssh.PublicKey{r.Signer.PublicKey()},
		Files:    map[string]string{"/tmp/irsa-token": podToken},
		Programs: map[string]string{"hostname": "echo " + host, "sudo": `[ "$1" != -n ] || shift; exec "$@"`, "stage-pytorch": stageScript},
	}
	files := map[string]string{
		".bash_profile": ". ~/.bashrc\n",
		".bashrc":       ". ~/.bashrc_ext\n",
		".bashrc_ext": fmt.Sprintf("export GPU_DEV_USER_ID=%q\nexport GPU_DEV_RESERVATION_ID=\"%s\"\nexport AWS_ROLE_SESSION_NAME=%[1]q\nexport CUDA_HOME=/usr/local/cuda\n",
			pod.user, id) +
			fmt.Sprintf("export AWS_ROLE_ARN=%q\nexport AWS_WEB_IDENTITY_TOKEN_FILE=\"/tmp/irsa-token\"\nexport AWS_ENDPOINT_URL=%q\n", podRole, r.URL),
	}
	if pod.image != "" {
		files[".bashrc"] += "echo 'Welcome to your GPU dev server'\n"
	}
	if pod.volume != nil {
		config.Home = pod.volume.dir
	} else if config.Home = r.copyOf("", "home-"+itoa(r.next())); pod.ref != "none" {
		files[".pytorch-staging"] = ""
		config.Boot = "stage-pytorch " + shell.Quote(pod.ref) + " >/home/dev/.pytorch-staging.log 2>&1; rm /home/dev/.pytorch-staging"
	}
	var errs []error
	for name, content := range files {
		path := filepath.Join(config.Home, name)
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) || name == ".bashrc_ext" {
			errs = append(errs, os.WriteFile(path, []byte(content), 0o644))
		}
	}
	return config, errors.Join(errs...)
}
