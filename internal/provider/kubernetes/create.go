package kubernetes

import (
	"context"
	_ "embed"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
	"github.com/gpudev-go/gpudev/internal/ssh/sshserver"
)

//go:embed boot.sh
var bootScript string

// endLine trips a trap in boot.sh.
const endLine = "kill -USR1 1"

// Create makes the secret before the pod. The other way round, a crash between
// the two would leave a pod that holds GPUs and cannot start its watchdog.
func (d *driver) Create(ctx context.Context, req provider.Request) (provider.Machine, error) {
	c, err := d.connect()
	if err != nil {
		return provider.Machine{}, provider.Refused(err)
	}
	s, err := c.platformSettings(ctx)
	if err != nil {
		return provider.Machine{}, provider.Refused(err)
	}
	secret, pod, err := s.objects(req)
	if err == nil {
		err = req.Save(c.notes(pod.Name))
	}
	var newDisk bool
	if err == nil && req.Disk != "" {
		newDisk, err = c.prepareDisk(ctx, req)
	}
	if err != nil {
		return provider.Machine{}, provider.Refused(err)
	}

	pod, err = c.launch(ctx, secret, pod)
	if err != nil {
		if newDisk && provider.IsRefused(err) {
			// An empty disk that nobody used would satisfy a later RequireDisk.
			err = errors.Join(err, c.deleteDisk(context.WithoutCancel(ctx), req.Disk))
		}
		return provider.Machine{}, err
	}
	if req.Disk != "" {
		if err := c.takeDisk(ctx, req); err != nil {
			return provider.Machine{}, err
		}
	}
	return c.machine(pod), nil
}

func (s *settings) objects(req provider.Request) (*corev1.Secret, *corev1.Pod, error) {
	where, err := placementOf(req.Offer)
	if err != nil {
		return nil, nil, err
	}
	public, private, err := newHostKey()
	if err != nil {
		return nil, nil, err
	}
	var authorized []byte
	for _, key := range req.Keys {
		authorized = append(authorized, ssh.MarshalAuthorizedKey(key)...)
	}
	guard := req.Guard
	guard.Dir, guard.Lifetime, guard.EndLine = watchdog.Dir(req.ID), req.Duration, endLine
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: secretName(req.ID), Labels: map[string]string{labelID: req.ID}},
		Immutable:  new(true),
		Data: map[string][]byte{
			"boot.sh":         []byte(bootScript),
			"watchdog.sh":     []byte(watchdog.Boot(guard)),
			"host_key":        private,
			"authorized_keys": authorized,
		},
	}
	if s.RunAsUser != 0 {
		secret.Data["passwd"] = fmt.Appendf(nil, "root:x:0:0::/root:/bin/sh\n%s:*:%d:%[2]d::%s:/bin/sh\n", loginUser, s.RunAsUser, homeDir)
	}
	return secret, s.sandboxPod(req, where, public), nil
}

func newHostKey() (public string, private []byte, err error) {
	key, signer, err := sshserver.NewKey()
	if err != nil {
		return "", nil, err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return "", nil, err
	}
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(signer.PublicKey()))), pem.EncodeToMemory(block), nil
}

// launch makes the secret and the pod own each other, so that whichever is deleted, the cluster collects the other.
func (c *cluster) launch(ctx context.Context, secret *corev1.Secret, pod *corev1.Pod) (*corev1.Pod, error) {
	ctx, done := toTheEnd(ctx)
	defer done()
	secret, err := create(ctx, c.secrets.Create, secret)
	if err != nil {
		return nil, markRejected(err, c.explain("create the host key's secret", err))
	}
	pod.OwnerReferences = ownedBy("Secret", secret)
	created, err := create(ctx, c.pods.Create, pod)
	if err != nil {
		explained := c.explain("create the pod", err)
		if disk := pod.Annotations[annotationDisk]; apierrors.IsAlreadyExists(err) && disk != "" {
			explained = errs.Errorf("%w: another sandbox has just taken %s; end it, or use a clone", errs.ErrDiskInUse, disk)
		}
		// A pod that exists already may be this one, if client-go repeated the request.
		if !rejected(err) || apierrors.IsAlreadyExists(err) || c.secrets.Delete(ctx, secret.Name, exactly(secret)) != nil {
			return nil, explained
		}
		return nil, provider.Refused(explained)
	}
	// End deletes the secret by name, so a failure here is no reason to give the pod up.
	_, _ = c.secrets.Patch(ctx, secret.Name, types.MergePatchType, change{OwnerReferences: ownedBy("Pod", created)}.patch(), metav1.PatchOptions{})
	return created, nil
}

func markRejected(answer, explained error) error {
	if rejected(answer) {
		return provider.Refused(explained)
	}
	return explained
}

// prepareDisk finds or makes the claim, and clears away a last holder that has ended.
func (c *cluster) prepareDisk(ctx context.Context, req provider.Request) (created bool, err error) {
	for {
		claim, err := c.disk(ctx, req.Disk)
		if err == nil {
			return false, c.vacate(ctx, claim, false)
		}
		if !errors.Is(err, errs.ErrNotFound) || req.RequireDisk {
			return false, err
		}
		_, err = create(ctx, c.claims.Create, c.newClaim(req.Disk))
		if !apierrors.IsAlreadyExists(err) {
			return err == nil, c.explain("create the claim of disk "+req.Disk, err)
		}
	}
}

// takeDisk writes to the claim once the pod exists. A DeleteDisk that looked for
// pods before that either conflicts with this write, or has been done and is seen here.
func (c *cluster) takeDisk(ctx context.Context, req provider.Request) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	patch := change{Annotations: map[string]*string{annotationTakenBy: &req.ID}}.patch()
	claim, err := c.claims.Patch(ctx, claimName(req.Disk), types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) || err == nil && (claim.DeletionTimestamp != nil || incomplete(claim)) {
		return errs.Errorf("%w: disk %s was deleted just now", errs.ErrNotFound, req.Disk)
	}
	return c.explain("take disk "+req.Disk, err)
}
