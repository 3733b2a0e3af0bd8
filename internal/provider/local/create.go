//go:build linux || darwin

package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/provider/local/box"
)

// namespacesVariable turns namespaces off, for sudo and other programs that do not work in them.
const namespacesVariable = "GPUDEV_LOCAL_NAMESPACES"

func (d *driver) Create(ctx context.Context, req provider.Request) (provider.Machine, error) {
	isolations, err := isolations()
	if err != nil {
		return provider.Machine{}, provider.Refused(err)
	}
	folder := sandboxIn(d.dir, req.ID)
	p := plan{
		Dir: string(folder), Home: folder.path(homeDir), OwnerLock: req.OwnerLock,
		Duration: req.Duration, MaxDuration: req.LongestDuration(),
		Record: record{
			ID: req.ID, Name: req.Name, Disk: req.Disk, GPU: req.Offer.GPU, GPUCount: req.Offer.GPUCount,
			Spot: req.Spot, Hourly: req.Offer.Rate.Hourly, CreatedAt: time.Now(), Host: hostName(),
		},
	}
	if d.config.Cloud != nil {
		p.Record.Image = req.Image
	}
	if req.KeepHome != "" {
		p.Home = d.keptHome(req.KeepHome)
	}
	for _, key := range req.Keys {
		p.Keys = append(p.Keys, key.Marshal())
	}
	if p.Pool, p.Claim, err = d.stock.claim(ctx, req.Offer); err != nil {
		return provider.Machine{}, provider.Refused(err)
	}

	var disk *os.File
	if req.Disk != "" {
		if disk, err = d.hold(ctx, req.Disk, req.ID, req.RequireDisk); err != nil {
			return provider.Machine{}, provider.Refused(err)
		}
		defer func() { _ = disk.Close() }()
		p.Home = d.home(req.Disk)
	}
	if err := start(ctx, folder, p, disk, isolations); err != nil {
		return provider.Machine{}, errs.Errorf("start a local sandbox: %w", err)
	}
	r, err := folder.read()
	if err != nil {
		return provider.Machine{}, err
	}
	for _, notice := range []string{d.rehearsal(req), r.Notice} {
		if notice != "" && req.Notify != nil {
			req.Notify(notice)
		}
	}
	return r.machine(folder), nil
}

func isolations() ([]box.Isolation, error) {
	switch value := os.Getenv(namespacesVariable); value {
	case "", "on":
		return box.Isolations(), nil
	case "off":
		return []box.Isolation{box.Shared}, nil
	default:
		return nil, errs.Invalid("%s is %q; it can be on or off", namespacesVariable, value)
	}
}

// start hands the sandbox's locks to a supervisor, in the best isolation that the system allows.
func start(ctx context.Context, folder sandboxDir, p plan, disk *os.File, isolations []box.Isolation) error {
	if err := os.MkdirAll(folder.path(runDir), 0o700); err != nil {
		return err
	}
	alive, err := lockNew(folder.path(aliveFile))
	if err != nil {
		return err
	}
	defer func() { _ = alive.Close() }()
	log, err := os.OpenFile(folder.path(logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	spec := box.Spec{Role: role, Name: p.Record.ID, UID: os.Geteuid(), GID: os.Getegid(), Log: log, Files: []*os.File{alive}}
	if disk != nil {
		spec.Files = append(spec.Files, disk)
	}
	if os.Getenv(namespacesVariable) == "off" {
		p.NoNamespaces = namespacesVariable + " is off"
	}
	for _, spec.Isolation = range isolations {
		if err = box.Start(ctx, spec, p); !errors.Is(err, box.ErrIsolation) {
			break
		}
		p.NoNamespaces = err.Error()
	}
	if err == nil {
		return nil
	}
	if disk != nil {
		unlock(disk) // the failed supervisor may not have exited yet
	}
	if text, _ := os.ReadFile(log.Name()); len(text) > 0 {
		err = errs.Errorf("%w; it printed: %s", err, strings.TrimSpace(string(text[:min(len(text), 2000)])))
	}
	return errors.Join(err, tree.Remove(string(folder)))
}

// rehearsal says how the sandbox falls short of the request, if it does.
func (d *driver) rehearsal(req provider.Request) string {
	if d.config.Cloud != nil {
		return ""
	}
	var lacks []string
	wanted := req.GPU
	if wanted == "" && (req.GPUCount > 1 || req.AnyGPU) {
		wanted = "GPU"
	}
	otherType := req.GPU != "" && req.GPU != req.Offer.GPU
	if wanted != "" && req.GPUCount > 0 && (otherType || req.Offer.GPUCount < req.GPUCount) {
		lacks = append(lacks, describe(wanted, req.GPUCount))
	}
	if foreignCPU(req.GPU) {
		lacks = append(lacks, req.GPU)
	}
	for _, extra := range extras(req.Want) {
		lacks = append(lacks, extra.words)
	}
	if len(lacks) == 0 {
		return ""
	}
	return fmt.Sprintf("Rehearsing on this machine with %s, without %s", describe(req.Offer.GPU, req.Offer.GPUCount), strings.Join(lacks, " or "))
}

func describe(gpu string, count int) string {
	if count == 0 {
		return "its CPU"
	}
	return fmt.Sprintf("%d× %s", count, catalog.Label(gpu))
}
