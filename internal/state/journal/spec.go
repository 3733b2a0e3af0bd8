package journal

import (
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
)

// MachineSpec is the part of a gpudev.Spec that says which machine to ask for.
// A run stores it for its restarts, so its JSON is part of the state format.
type MachineSpec struct {
	GPU            string        `json:"gpu,omitempty"`
	GPUCount       int           `json:"gpu_count,omitzero"`
	MinGPUMemoryGB int           `json:"min_gpu_memory_gb,omitzero"`
	Duration       time.Duration `json:"duration"`
	Disk           string        `json:"disk,omitempty"`
	RequireDisk    bool          `json:"require_disk,omitzero"`
	Spot           bool          `json:"spot,omitzero"`
	Image          string        `json:"image,omitempty"`
	Ref            string        `json:"ref,omitempty"`
	Jupyter        bool          `json:"jupyter,omitzero"`
	MaxSpend       money.Micros  `json:"max_spend,omitzero"`
	MaxHourlyPrice money.Micros  `json:"max_hourly_price,omitzero"`
	ReadyTimeout   time.Duration `json:"ready_timeout,omitzero"`
	OrphanTimeout  time.Duration `json:"orphan_timeout,omitzero"`
}
