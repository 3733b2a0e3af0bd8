package human

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const maxGPUEntries = 32

// GPUEntry is one "provider/name:count". Each part may be missing.
type GPUEntry struct {
	Provider string // in lower case
	Name     string // as it was written
	Count    int
}

// GPUList is what a Spec.GPU asks for: any one of its entries.
type GPUList struct {
	Entries []GPUEntry
	ByPrice bool // it is in braces, so the price decides and not the order
}

// ParseGPUs reads a Spec.GPU, such as "runpod/H100:4, A100:8", and checks no names.
// It takes SkyPilot's brackets, braces and quotes. "" is one empty entry.
// The error goes after the name of the field.
func ParseGPUs(text string) (list GPUList, _ error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return GPUList{Entries: make([]GPUEntry, 1)}, nil
	}
	text, list.ByPrice = unwrap(text, "{", "}")
	if !list.ByPrice {
		text, _ = unwrap(text, "[", "]")
	}
	if strings.Count(text, ",") >= maxGPUEntries {
		return GPUList{}, errs.Errorf("has more than %d entries", maxGPUEntries)
	}
	for part := range strings.SplitSeq(text, ",") {
		entry, err := parseGPUEntry(part)
		if err != nil {
			return GPUList{}, err
		}
		list.Entries = append(list.Entries, entry)
	}
	return list, nil
}

func parseGPUEntry(text string) (entry GPUEntry, _ error) {
	name, count, counted := strings.Cut(unquote(text), ":")
	if provider, rest, found := strings.Cut(unquote(name), "/"); found {
		entry.Provider, name = strings.ToLower(strings.TrimSpace(provider)), rest
		if entry.Provider == "" {
			return entry, errs.Errorf("has no provider before a /").Hint(`write it as in "runpod/H100"`)
		}
	}
	entry.Name = unquote(name)
	if entry.Name == "" && entry.Provider == "" {
		return entry, errs.Errorf("has an entry without a name").Hint(`write it as in "H100", or "H100:4,A100:8"`)
	}
	if !counted {
		return entry, nil
	}
	count = strings.TrimSpace(count)
	if share, err := strconv.ParseFloat(count, 64); err == nil && share > 0 && share < 1 {
		return entry, errs.Errorf("asks for a part of a GPU, and a machine has whole ones").Hint("trials can share one with {SweepSpec.TrialGPUs}")
	}
	var err error
	entry.Count, err = strconv.Atoi(count)
	if err != nil || entry.Count < 1 {
		return entry, errs.Errorf("has the count %.20q", count).Hint(`write a whole number from 1, as in "H100:4"`)
	}
	return entry, nil
}

func unwrap(text, open, end string) (inner string, found bool) {
	if len(text) < 2 || !strings.HasPrefix(text, open) || !strings.HasSuffix(text, end) {
		return text, false
	}
	return strings.TrimSpace(text[1 : len(text)-1]), true
}

func unquote(text string) string {
	text, _ = unwrap(strings.TrimSpace(text), `'`, `'`)
	text, _ = unwrap(text, `"`, `"`)
	return text
}

func (e GPUEntry) String() string {
	text := e.Name
	if e.Provider != "" {
		text = e.Provider + "/" + text
	}
	if e.Count > 0 {
		text += ":" + strconv.Itoa(e.Count)
	}
	return text
}

func (l GPUList) String() string {
	parts := make([]string, len(l.Entries))
	for i, entry := range l.Entries {
		parts[i] = entry.String()
	}
	if l.ByPrice && len(parts) > 0 {
		return "{" + strings.Join(parts, ",") + "}"
	}
	return strings.Join(parts, ",")
}

// The functions below pass over text that cannot be read, since asking for the machine refuses it.

// GPUsOn holds a Spec.GPU to one provider, and drops the entries that name another.
func GPUsOn(provider, text string) string {
	list, _ := ParseGPUs(text)
	list.Entries = slices.DeleteFunc(list.Entries, func(e GPUEntry) bool { return e.Provider != "" && e.Provider != provider })
	for i := range list.Entries {
		list.Entries[i].Provider = provider
	}
	return cmp.Or(list.String(), text)
}

// CountsGPUs reports whether an entry of a Spec.GPU has a count.
func CountsGPUs(text string) bool {
	list, _ := ParseGPUs(text)
	return slices.ContainsFunc(list.Entries, func(e GPUEntry) bool { return e.Count > 0 })
}

// UncountedGPUs takes the counts out of a Spec.GPU, for a Spec.GPUCount that overrides them.
func UncountedGPUs(text string) string {
	list, _ := ParseGPUs(text)
	for i := range list.Entries {
		list.Entries[i].Count = 0
	}
	return cmp.Or(list.String(), text)
}

// FewestGPUs is the least that a machine has, whichever entry of a Spec.GPU it is for. count is Spec.GPUCount.
func FewestGPUs(text string, count int) int {
	list, _ := ParseGPUs(text)
	fewest := 0
	for _, entry := range list.Entries {
		n := max(cmp.Or(entry.Count, count), 1)
		fewest = min(cmp.Or(fewest, n), n)
	}
	return max(fewest, 1)
}
