package runpod

import (
	"bytes"
	_ "embed"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

//go:embed login.sh
var loginScript string

const (
	// loginMark is left by a client's login. A container without it gives its pod back after loginWait.
	loginMark = cloud.ContainerKeys + "/claimed"
	loginWait = 10 * time.Minute

	noteHostKey   = "hostKey"
	noteStarted   = "started" // the pod's startedAt at the first login
	noteRestarted = "restarted"
)

// awaitLogin returns shell by which a container that no client can or will use gives its pod back.
// It prefers stopping, since a stopped pod still shows that it was restarted.
func (d *driver) awaitLogin(req provider.Request) string {
	wait := loginWait
	if req.Unattended {
		wait = 0
	}
	stop, remove := d.selfCalls(".")
	return shell.Call(loginScript, loginMark, req.Guard.Dir, strconv.Itoa(int(wait.Seconds())), stop+" || "+remove)
}

// selfCalls returns the shell by which a pod stops and deletes itself, with the key in folder.
func (d *driver) selfCalls(folder string) (stop, remove string) {
	call := cloud.SelfCall{Folder: folder, Method: http.MethodDelete, Before: d.Base + "/pods/"}
	remove = call.Shell()
	call.Method, call.After, call.Body = http.MethodPost, "/action", `{"action":"stop"}`
	return call.Shell(), remove
}

// pinHostKey admits only the first key that it sees, and takes another for a restart.
// It is nil for a pod whose key the client has pinned itself.
func pinHostKey(ref provider.Ref) ssh.HostKeyCallback {
	pinned := ref.Notes[noteHostKey]
	if pinned == "" && cloud.WasGuarded(ref) {
		return nil
	}
	var mu sync.Mutex
	return func(_ string, _ net.Addr, key ssh.PublicKey) error {
		mu.Lock()
		defer mu.Unlock()
		// A note that cannot be saved is lost only to other processes.
		switch offered := string(bytes.TrimSpace(ssh.MarshalAuthorizedKey(key))); pinned {
		case "":
			pinned = offered
			_ = ref.Save(provider.Notes{noteHostKey: offered})
		case offered:
		default:
			_ = ref.Save(provider.Notes{noteRestarted: "yes"})
			// After ErrConnectionLost the client asks Get for the cause.
			return errs.Errorf("%w: %w", errs.ErrConnectionLost, restarted(ref.Notes[cloud.NoteInstance]))
		}
		return nil
	}
}

func restarted(id string) error {
	return errs.Errorf("%w: RunPod restarted pod %s, which ends its processes and erases its storage", errs.ErrPreempted, id)
}
