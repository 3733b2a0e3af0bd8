//go:build unix

package workdir

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestTrialStartsAsTheBaseWasLeft(t *testing.T) {
	onEachShell(t, func(r rig) {
		r.write(r.base, folders.Content{
			"train.py": "code", "-rf": "", ".hidden": "h", "empty/": "", "almost": large[1:], "weights": large,
			"locked/deep/small": "s", "locked/deep/big": large, "link": "-> locked/deep", "dangling": "-> " + hostile,
			hostile + "/" + hostile: large, hostile + "/small" + hostile: "s", hostile + "/link" + hostile: "-> ../weights",
		})
		r.in(r.base, `chmod 750 train.py empty; chmod 400 almost weights; chmod 555 locked locked/deep
			touch -t 200102030405 train.py weights locked; touch -t 200203040506 empty locked/deep`)
		before := folders.Describe(r, r.base)
		r.start()
		assert.Equal(r, before, folders.Describe(r, r.dir))
		assert.Equal(r, before, folders.Describe(r, r.base))
		assert.ElementsMatch(r, []string{"weights", "locked/deep/big", hostile + "/" + hostile}, r.linked())
		assert.Empty(r, r.sh(Check(r.template)))

		r.sh(Remove(r.dir))
		assert.Empty(r, r.names(r.root+"/trials"))
		assert.Equal(r, before, folders.Describe(r, r.base))
	})
}
