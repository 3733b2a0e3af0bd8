package sandbox

import (
	"context"

	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// Diagnosis is the state of one enabled provider.
type Diagnosis struct {
	Name, Identity string
	Err            error
}

// Diagnose tries the credentials of every enabled provider. A refusal, unless nil, is given for each without a call.
func (m *Manager) Diagnose(ctx context.Context, refusal error) []Diagnosis {
	found, _ := wait.Gather(m.backends.enabled, func(b *backend) ([]Diagnosis, error) {
		result := Diagnosis{Name: b.name, Err: refusal}
		switch identifier, identifies := b.driver.(provider.Identifier); {
		case refusal != nil:
		case identifies:
			result.Identity, result.Err = identifier.Identity(ctx)
		default:
			_, result.Err = b.driver.List(ctx, provider.Filter{})
		}
		return []Diagnosis{result}, nil
	})
	return found
}

// DescribeKeys has a line for each SSH key that was found, or cannot be used.
func (m *Manager) DescribeKeys() []string { return m.keys.Describe() }
