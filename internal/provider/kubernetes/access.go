package kubernetes

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"

	"github.com/coder/websocket"
	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
)

func (d *driver) Access(ctx context.Context, ref provider.Ref) (provider.Access, error) {
	c, pod, err := d.find(ctx, ref)
	if err != nil {
		return provider.Access{}, err
	}
	hostKey, _, _, _, err := ssh.ParseAuthorizedKey([]byte(pod.Annotations[annotationHostKey]))
	if err != nil {
		return provider.Access{}, errs.Errorf("annotation %s of pod %s: %w", annotationHostKey, pod.Name, err)
	}
	access := provider.Access{
		Dial:              func(ctx context.Context) (net.Conn, error) { return c.dial(ctx, ref) },
		Addr:              net.JoinHostPort(pod.Name, strconv.Itoa(sshPort)),
		User:              loginUser,
		HostKey:           ssh.FixedHostKey(hostKey),
		HostKeyAlgorithms: []string{hostKey.Type()},
		RunDir:            watchdog.Dir(ref.ID),
		Prelude:           `[ -n "${GPUDEV_IMAGE_ENV-}" ] || . ` + ownDir + "/image.env",
		EndLine:           endLine,
	}
	if pod.Annotations[annotationDisk] != "" {
		access.Flush = provider.FlushBy("sync -f " + homeDir + " || sync")
	}
	return access, nil
}

// dial looks before it forwards, because the pod's name may have passed to another sandbox.
func (c *cluster) dial(ctx context.Context, ref provider.Ref) (net.Conn, error) {
	pod, err := c.find(ctx, ref)
	if err == nil && containerState(pod).Running == nil || errors.Is(err, errs.ErrNotFound) {
		return nil, errors.New("the pod is not running")
	}
	if err != nil {
		return nil, err
	}
	return c.forward(ctx, pod)
}

// In the kubelet's WebSocket protocol each message starts with its channel's
// number, and each channel's first two bytes repeat the port.
const (
	forwardProtocol = "v4.channel.k8s.io"
	dataChannel     = 0
	portBytes       = 2
)

func (c *cluster) forward(ctx context.Context, pod *corev1.Pod) (net.Conn, error) {
	url := c.core.RESTClient().Get().Namespace(c.namespace).Resource("pods").Name(pod.Name).
		SubResource("portforward").Param("ports", strconv.Itoa(sshPort)).URL()
	//nolint:bodyclose // Dial has closed it
	socket, response, err := websocket.Dial(ctx, url.String(), &websocket.DialOptions{HTTPClient: c.upgrades, Subprotocols: []string{forwardProtocol}})
	if err != nil {
		if response != nil && response.Body != nil {
			body, _ := io.ReadAll(response.Body)
			err = errs.Errorf("%s: %s", response.Status, strings.TrimSpace(string(body)))
			if (response.StatusCode == http.StatusForbidden || response.StatusCode == http.StatusUnauthorized) && !c.justBack() {
				err = errs.Errorf("%w: %w; docs/kubernetes.md lists the permissions that are needed", errs.ErrAuth, err)
			}
		}
		return nil, errs.Errorf("port-forward to pod %s: %w", pod.Name, err)
	}
	socket.SetReadLimit(-1) // messages are streamed, not held

	// The pipe supplies deadlines, and a Close that frees blocked calls.
	near, far := net.Pipe()
	life, end := context.WithCancel(context.Background())
	context.AfterFunc(life, func() {
		_ = socket.CloseNow()
		_ = far.Close()
	})
	go func() { defer end(); send(life, socket, far) }()
	go func() { defer end(); receive(life, socket, far) }()
	return &forwarded{Conn: near, end: end}, nil
}

type forwarded struct {
	net.Conn
	end func()
}

func (f *forwarded) Close() error {
	defer f.end()
	return f.Conn.Close()
}

func send(ctx context.Context, socket *websocket.Conn, from io.Reader) {
	message := make([]byte, 64<<10)
	message[0] = dataChannel
	for {
		n, err := from.Read(message[1:])
		if err != nil || socket.Write(ctx, websocket.MessageBinary, message[:1+n]) != nil {
			return
		}
	}
}

func receive(ctx context.Context, socket *websocket.Conn, to io.Writer) {
	buffer := make([]byte, 64<<10)
	greeted := map[byte]bool{}
	for {
		_, message, err := socket.Reader(ctx)
		if err != nil {
			return
		}
		if _, err := io.ReadFull(message, buffer[:1]); err != nil {
			if errors.Is(err, io.EOF) {
				continue
			}
			return
		}
		if channel := buffer[0]; !greeted[channel] {
			greeted[channel] = true
			if _, err := io.ReadFull(message, buffer[:portBytes]); err != nil {
				return
			}
		} else if channel != dataChannel {
			return // the error channel: nothing listens yet, or the stream broke
		}
		if _, err := io.CopyBuffer(to, message, buffer); err != nil {
			return
		}
	}
}
