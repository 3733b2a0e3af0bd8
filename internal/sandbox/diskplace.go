package sandbox

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

func (b *backend) diskKeeper() (provider.DiskKeeper, error) {
	keeper, refusal := capability[provider.DiskKeeper](b, "keep disks")
	if refusal != nil {
		return nil, refusal.Hint("{RunSpec.Checkpoint} carries work from one machine to the next")
	}
	return keeper, nil
}

// diskKeepers returns the enabled providers that have disks: at least one, or an error.
func (set *backends) diskKeepers() (keepers []*backend, err error) {
	for _, b := range set.enabled {
		if _, refusal := b.diskKeeper(); refusal == nil {
			keepers = append(keepers, b)
		} else {
			err = errors.Join(err, refusal)
		}
	}
	if len(keepers) > 0 {
		return keepers, nil
	}
	return nil, err
}

var (
	diskReference = regexp.MustCompile(`^(?:([A-Za-z0-9_.-]{1,63})/)?([A-Za-z0-9_-]{1,128})$`)
	specDisk      = errs.Sprintf("{Spec.Disk}")
)

func splitDisk(what errs.Text, reference string) (location, name string, err error) {
	parts := diskReference.FindStringSubmatch(reference)
	if parts == nil {
		return "", "", errs.Invalid("%s is %.80q", what, reference).Hint("a disk's name has 1 to 128 letters, digits, _ and -")
	}
	return parts[1], parts[2], nil
}

// diskProvider returns the provider that a location names, or nil if it is a region or empty.
func (set *backends) diskProvider(location string) (*backend, error) {
	if !set.knows(location) && !slices.ContainsFunc(set.enabled, func(b *backend) bool { return b.name == location }) {
		return nil, nil
	}
	return set.named(location)
}

// diskPlace is a disk's name, with who to ask about it.
type diskPlace struct {
	backend        *backend
	keeper         provider.DiskKeeper
	location, name string
}

// locateDisk takes a stored providerName as it is, since this client's own choice may be another.
func (m *Manager) locateDisk(ctx context.Context, what errs.Text, providerName, reference string) (diskPlace, error) {
	location, name, err := splitDisk(what, reference)
	if err != nil {
		return diskPlace{}, err
	}
	var b *backend
	if providerName != "" {
		if b, err = m.backends.recorded(providerName); b == nil {
			err = cmp.Or(err, missingProvider(providerName))
		}
	} else if b, err = m.backends.diskProvider(location); b == nil && err == nil {
		b, err = m.searchDisk(ctx, location, name)
	}
	if err != nil {
		return diskPlace{}, err
	}
	if location == b.name {
		location = ""
	}
	keeper, err := b.diskKeeper()
	return diskPlace{b, keeper, location, name}, err
}

// placesForNewDisk returns several only for a region or a host, which any of them may be the one to know.
func (set *backends) placesForNewDisk(location, name string) (places []diskPlace, _ error) {
	b, err := set.diskProvider(location)
	if err != nil {
		return nil, err
	}
	if b != nil {
		keeper, err := b.diskKeeper()
		return []diskPlace{{b, keeper, "", name}}, err
	}
	keepers, err := set.diskKeepers()
	var forms []string
	for _, b := range keepers {
		places, forms = append(places, diskPlace{b, b.driver.(provider.DiskKeeper), location, name}), append(forms, b.name+"/"+name)
	}
	if location == "" && len(keepers) > 1 {
		return nil, errs.Invalid("several providers could keep disk %q", name).Hint("write %s", strings.Join(forms, " or "))
	}
	return places, err
}

// searchDisk lists disks only if there is a choice, since not every account may list them.
func (m *Manager) searchDisk(ctx context.Context, location, name string) (*backend, error) {
	keepers, err := m.backends.diskKeepers()
	if err != nil {
		return nil, err
	}
	if len(keepers) == 1 {
		return keepers[0], nil
	}
	disks, err := findDisks(ctx, keepers, location, name)
	switch {
	case err != nil:
		return nil, err
	case len(disks) == 0:
		return nil, errs.Errorf("%w: there is no disk %q", errs.ErrNotFound, name).Hint("{Client.Disks} lists them")
	case len(disks) > 1:
		return nil, errs.Invalid("disk %q is ambiguous", name).Hint("write %s", diskForms(disks))
	}
	return m.backends.named(disks[0].Provider)
}

func findDisks(ctx context.Context, keepers []*backend, location, name string) ([]Disk, error) {
	disks, err := listDisks(ctx, keepers)
	if err != nil {
		return nil, errs.Errorf(`look for disk %q (writing "provider/%s" asks one provider alone): %w`, name, name, err)
	}
	return slices.DeleteFunc(disks, func(d Disk) bool { return d.Name != name || location != "" && d.Location != location }), nil
}

func diskForms(disks []Disk) string {
	forms := make([]string, len(disks))
	for i, disk := range disks {
		forms[i] = disk.Location + "/" + disk.Name
	}
	return strings.Join(forms, " or ")
}

// checkDiskPlace keeps b from making a new, empty disk when the one that is meant lies elsewhere.
func (m *Manager) checkDiskPlace(ctx context.Context, b *backend, r request) error {
	keepers, _ := m.backends.diskKeepers()
	if !slices.Contains(keepers, b) {
		keepers = append(keepers, b)
	}
	if r.want.Disk == "" || r.want.Disk != r.spec.Disk || len(keepers) == 1 {
		return nil
	}
	disks, err := findDisks(ctx, keepers, "", r.want.Disk)
	if err != nil || len(disks) == 0 || slices.ContainsFunc(disks, func(d Disk) bool { return d.Provider == b.name }) {
		return err
	}
	return errs.Invalid("the disk is %s, not on %s", diskForms(disks), b.name).Hint(`reserve there, or write "%s/%s" for a new, empty one`, b.name, r.want.Disk)
}

// blameDisk names the setting at fault when a driver does not find a disk that must exist.
func blameDisk(want provider.Want, err error) error {
	if !want.RequireDisk || !errors.Is(err, errs.ErrNotFound) {
		return err
	}
	return errs.Errorf("{Spec.Disk}: %w", err)
}
