package sshtarget

import (
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const certificateSuffix = "-cert-v01@openssh.com"

// These are in ssh's order. Those with SHA-1 are used only if ssh_config adds them.
var (
	keyAlgorithms = []string{
		ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256,
	}
	signatureAlgorithms = append([]string{ssh.KeyAlgoSKED25519, ssh.KeyAlgoSKECDSA256}, keyAlgorithms...)
	sha1Algorithms      = []string{ssh.KeyAlgoRSA}
)

func withCertificates(algorithms []string) []string {
	var certified []string
	for _, name := range algorithms {
		certified = append(certified, name+certificateSuffix)
	}
	return append(certified, algorithms...)
}

// keyType is the type of plain key that an algorithm uses.
func keyType(algorithm string) string {
	algorithm = strings.TrimSuffix(algorithm, certificateSuffix)
	if algorithm == ssh.KeyAlgoRSASHA256 || algorithm == ssh.KeyAlgoRSASHA512 {
		return ssh.KeyAlgoRSA
	}
	return algorithm
}

// editAlgorithms applies a list of ssh_config, which adds to the usual ones
// with "+", removes with "-", goes first with "^", and otherwise replaces them.
func editAlgorithms(list string, usual, optional []string) []string {
	if list == "" {
		return usual
	}
	var named []string
	for pattern := range strings.SplitSeq(strings.TrimLeft(list, "+-^"), ",") {
		for _, name := range slices.Concat(usual, optional) {
			if matchPattern(pattern, name) {
				named = append(named, name)
			}
		}
	}
	switch list[0] {
	case '+':
		return unique(usual, named)
	case '^':
		return unique(named, usual)
	case '-':
		return slices.DeleteFunc(slices.Clone(usual), func(name string) bool { return slices.Contains(named, name) })
	}
	return unique(named)
}

func unique(lists ...[]string) []string {
	var names []string
	for _, name := range slices.Concat(lists...) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// algorithms puts first the kinds of key that are on file. A server has several,
// and would otherwise show one that looks like a change.
func (t *trust) algorithms() ([]string, error) {
	list := t.settings.get("hostkeyalgorithms")
	allowed := editAlgorithms(list, withCertificates(keyAlgorithms), withCertificates(sha1Algorithms))
	if len(allowed) == 0 {
		return nil, errs.Unsupported("HostKeyAlgorithms %s leaves no algorithm that can be used here", list)
	}
	known, err := t.load(nil)
	if err != nil {
		return nil, err
	}
	if list != "" && list[0] != '+' && list[0] != '-' {
		return allowed, nil // the order is the user's
	}
	return unique(verifiable(allowed, known.exact), verifiable(allowed, known.portless), allowed), nil
}

func verifiable(algorithms []string, entries []entry) []string {
	return slices.DeleteFunc(slices.Clone(algorithms), func(name string) bool {
		return !slices.ContainsFunc(entries, func(e entry) bool {
			return e.marker == markerAuthority && strings.HasSuffix(name, certificateSuffix) || e.marker == "" && e.key.Type() == keyType(name)
		})
	})
}
