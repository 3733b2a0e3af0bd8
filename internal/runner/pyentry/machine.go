package pyentry

import (
	"math"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

// Machine is what @app.function declares. A zero field is not declared.
type Machine struct {
	GPU      string
	GPUCount int    // of a single GPU; a list keeps its counts
	Image    string // "cuda-pytorch", "rocm-pytorch" or a reference
	Timeout  time.Duration
}

// decoration is what a definition's decorators say.
type decoration struct {
	machine Machine
	// unknown means that one may have changed the function's parameters.
	unknown bool
	// foreignLine has an x.function(…) whose x is not known to be a gpudev.App.
	foreignLine int32
}

// decoration's error begins with the line.
func (m *module) decoration(of *definition) (found decoration, err error) {
	declared := false
	for _, words := range of.decorators {
		line := words.at(0).line
		switch decorator := m.evaluate(words); {
		case decorator.kind == methodValue:
			return found, errs.Errorf("line %d: @app.function is not called", line).Hint(`write @app.function(), or @app.function(gpu="H100")`)
		case decorator.kind == decoratorValue && declared:
			return found, errs.Errorf("line %d: the function has a second @app.function", line)
		case decorator.kind == decoratorValue:
			declared = true
			if found.machine, err = m.machine(decorator.arguments); err != nil {
				return found, err
			}
		default:
			found.unknown = true
			if n := len(words); words.at(n-3).is(".") && words.at(n-2).is("function") && declaresMachine(words[n-1].inner) {
				found.foreignLine = line
			}
		}
	}
	return found, nil
}

func declaresMachine(arguments tokens) bool {
	return arguments.index("gpu") >= 0 || arguments.index("image") >= 0 || arguments.index("timeout") >= 0
}

func (m *module) machine(arguments tokens) (machine Machine, err error) {
	for _, argument := range arguments.split(",") {
		line, name := argument.at(0).line, argument.at(0).text
		if !argument.at(1).is("=") {
			return machine, errs.Errorf("line %d: each argument of @app.function needs its name", line).Hint(`write them out, as in gpu="H100"`)
		}
		if name != "gpu" && name != "image" && name != "timeout" {
			return machine, errs.Errorf("line %d: @app.function has no argument %.80s", line, name).Hint("it takes gpu, image and timeout")
		}
		if err := machine.set(name, m.evaluate(argument[2:])); err != nil {
			return machine, errs.Errorf("line %d: the %s of @app.function %w", line, name, err)
		}
	}
	return machine, nil
}

func (machine *Machine) set(name string, to value) error {
	switch {
	case to.kind == noneValue:
	case to.kind == unknownValue || to.kind == namedValue && images[to.text] == "":
		return errs.Errorf("cannot be read without running the file").Hint("write a literal, or a constant that this file assigns once")
	case name == "timeout":
		if seconds := math.Ceil(to.number); !to.isNumber() || !(seconds > 0 && seconds < math.MaxInt64/float64(time.Second)) {
			return errs.Errorf("is not a positive number of seconds").Hint("write it as in timeout=2*60*60")
		}
		machine.Timeout = time.Duration(math.Ceil(to.number * float64(time.Second)))
	case name == "image":
		if machine.Image = strings.TrimSpace(to.text); to.kind != textValue || machine.Image == "" {
			return errs.Errorf("is not an image").Hint("write gpudev.Image.cuda_pytorch(), gpudev.Image.rocm_pytorch(), or a reference in quotes")
		}
	default:
		return machine.setGPU(to)
	}
	return nil
}

func (machine *Machine) setGPU(to value) error {
	if to.kind != textValue || strings.TrimSpace(to.text) == "" {
		return errs.Errorf("is not a GPU's name").Hint(`write it as in "H100", "H100:4" for four, or "H100,A100" for either`)
	}
	list, err := human.ParseGPUs(to.text)
	if err != nil {
		return err
	}
	if len(list.Entries) == 1 {
		machine.GPUCount, list.Entries[0].Count = list.Entries[0].Count, 0
	}
	machine.GPU = list.String()
	return nil
}
