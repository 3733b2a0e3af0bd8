package runner

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// trialVariable holds the name of a run that is a trial.
const trialVariable = "GPUDEV_TRIAL"

var (
	dottedName = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)
	underscore = strings.NewReplacer(".", "_", "-", "_")
)

// ExportedName is the variable that holds a trial's parameter, whose own name may be like "model.lr".
func ExportedName(param string) string {
	if !dottedName.MatchString(param) {
		return param
	}
	return underscore.Replace(param)
}

func exported(params map[string]string) map[string]string {
	env := make(map[string]string, len(params))
	for name, value := range params {
		env[ExportedName(name)] = value
	}
	return env
}

// CheckParams refuses a trial's variables that no shell can carry, or that a secret would hide.
func CheckParams(params map[string]string, secrets []string) error {
	owners := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(params)) {
		as := ExportedName(name)
		if other, taken := owners[as]; taken {
			return errs.Invalid("%s and %s of {Trial.Env} would both be the variable %s", other, name, as)
		}
		if owners[as] = name; slices.Contains(secrets, as) {
			return errs.Invalid("%s is in both {Trial.Env} and {RunSpec.Secrets}", as)
		}
	}
	return checkCommand("", exported(params), "Trial.Env")
}

// checkCommand refuses a command or variables that no shell can carry. It never quotes a value.
func checkCommand(command string, env map[string]string, field errs.Name) error {
	request := remote.Request{Script: command, EnvField: field}
	for name, value := range env {
		if strings.Contains(name, "=") {
			return errs.Invalid(`a key of %s holds "="`, field).Hint("the key is the variable's name alone")
		}
		request.Env = append(request.Env, name+"="+value)
	}
	return request.Validate()
}

// noteVariables records what outlasts the values of a spec's variables, and returns all that the command gets.
func noteVariables(record *runstore.Record, env map[string]string, trial bool) map[string]string {
	all := map[string]string{}
	if trial {
		all[trialVariable] = record.Name
	}
	maps.Copy(all, env)
	maps.Copy(all, exported(record.Params))
	record.EnvNames, record.EnvSalt, record.EnvHashes = slices.Sorted(maps.Keys(all)), rand.Text(), map[string]string{}
	for name, value := range env {
		record.EnvHashes[name] = saltedHash(record.EnvSalt, name, value)
	}
	return all
}

const saltedHashSize = 16

func saltedHash(salt, name, value string) string {
	hash := hmac.New(sha256.New, []byte(salt))
	hash.Write([]byte(name + "=" + value))
	return hex.EncodeToString(hash.Sum(nil)[:saltedHashSize])
}

// EnvNames lists the variables whose values a run has not kept.
func EnvNames(record *runstore.Record) []string {
	kept := exported(record.Params)
	kept[trialVariable] = ""
	return slices.DeleteFunc(slices.Clone(record.EnvNames), func(name string) bool { _, found := kept[name]; return found })
}

// EnvChanges says, by name, how variables differ from a run's. It is empty if the run kept no hashes.
type EnvChanges struct{ Changed, Added, Missing []string }

// CompareEnv compares variables with those that a run was given.
func CompareEnv(record *runstore.Record, env map[string]string) (changes EnvChanges) {
	if record.EnvSalt == "" {
		return changes
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if hash, had := record.EnvHashes[name]; !had {
			changes.Added = append(changes.Added, name)
		} else if hash != saltedHash(record.EnvSalt, name, env[name]) {
			changes.Changed = append(changes.Changed, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(record.EnvHashes)) {
		if _, given := env[name]; !given {
			changes.Missing = append(changes.Missing, name)
		}
	}
	return changes
}
