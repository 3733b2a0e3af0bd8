package s3server

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

//go:embed supervise.sh
var supervise string

const (
	bucket       = "gpudev-test"
	region       = "us-east-1"
	startTimeout = 5 * time.Minute
	identities   = `{"identities": [
		{"name": "owner", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin", "Read", "List", "Write"]},
		{"name": "reader", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Read", "List"]}]}`
)

type keys struct{ id, secret string }

func newKeys() keys { return keys{id: rand.Text(), secret: rand.Text()} }

// Process is a running SeaweedFS with one bucket. It ends with this program at the latest.
type Process struct {
	endpoint      string
	dir           string
	owner, reader keys
	supervisor    *exec.Cmd
	lifeline      io.Closer
}

// Launch starts the program weed, and waits until it stores objects. Tests call [Start] instead.
func Launch(weed string) (*Process, error) {
	first, claim, err := claimPorts()
	if err != nil {
		return nil, err
	}
	defer func() { _ = claim.Close() }()
	dir, err := os.MkdirTemp("/tmp", "gpudev-s3-") // TMPDIR may be a test's own, or too long for a socket
	if err != nil {
		return nil, err
	}
	p := &Process{endpoint: endpointAt(first + 1), dir: dir, owner: newKeys(), reader: newKeys()}
	output, err := p.start(weed, first, claim)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}

	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	go func() {
		_, _ = output.Read(make([]byte, 1))
		cancel()
	}()
	if err := p.waitUntilReady(ctx); err != nil {
		log, _ := os.ReadFile(filepath.Join(dir, "log"))
		return nil, errors.Join(fmt.Errorf("SeaweedFS did not start: %w\n%s", err, log[max(0, len(log)-4000):]), p.Close())
	}
	return p, nil
}

// start returns the supervisor's output, which is silent while the server lives.
func (p *Process) start(weed string, first int, claim *os.File) (output io.Reader, _ error) {
	config := fmt.Appendf(nil, identities, p.owner.id, p.owner.secret, p.reader.id, p.reader.secret)
	err := errors.Join(os.WriteFile(filepath.Join(p.dir, "s3.json"), config, 0o600), os.WriteFile(p.emptyFile(), nil, 0o600))
	if err != nil {
		return nil, err
	}
	args := []string{
		"-c", supervise, "supervise", p.dir, strconv.Itoa(first), strconv.Itoa(first + blockSize - 1),
		weed, "server", "-dir=" + p.dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
		"-master.peers=none", "-master.telemetry=false", "-master.volumeSizeLimitMB=1024",
		"-volume.max=100", "-volume.minFreeSpace=64MiB", "-filer.localSocket=" + filepath.Join(p.dir, "filer.sock"),
		"-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=" + filepath.Join(p.dir, "s3.sock"),
	}
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, fmt.Sprintf("-%s.port=%d", part, first+1+2*i), fmt.Sprintf("-%s.port.grpc=%d", part, first+2+2*i))
	}
	p.supervisor = exec.Command("/bin/sh", args...)
	p.supervisor.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + p.dir, "TMPDIR=" + p.dir, "AWS_EC2_METADATA_DISABLED=true"}
	p.supervisor.ExtraFiles = []*os.File{claim}
	p.supervisor.SysProcAttr = detached()
	if p.lifeline, err = p.supervisor.StdinPipe(); err != nil {
		return nil, err
	}
	if output, err = p.supervisor.StdoutPipe(); err != nil {
		return nil, err
	}
	return output, p.supervisor.Start()
}

func (p *Process) emptyFile() string { return filepath.Join(p.dir, "empty") }

func (p *Process) waitUntilReady(ctx context.Context) error {
	client := s3.New(s3.Options{
		BaseEndpoint: &p.endpoint, Region: region, UsePathStyle: true, Retryer: aws.NopRetryer{}, HTTPClient: oneShotClient(),
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: p.owner.id, SecretAccessKey: p.owner.secret}, nil
		}),
	})
	put := func() error {
		_, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: new(bucket), Key: new("ready"), Body: strings.NewReader(strings.Repeat("x", 4096))})
		return err
	}
	for {
		_, createErr := client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: new(bucket)})
		// SeaweedFS 4.18 takes one write, and then holds all others until it is 15 s old.
		err := errors.Join(put(), put())
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.Join(createErr, err)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Close ends the server and removes its files.
func (p *Process) Close() error { return errors.Join(p.lifeline.Close(), p.supervisor.Wait()) }
