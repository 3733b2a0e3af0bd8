package sshkeys

import (
	"slices"

	"golang.org/x/crypto/ssh"
)

// namedKeys returns the keys that files lead to, the certified first. The
// user's keys may stand behind a public or locked file.
func namedKeys(files []string, user []key) []key {
	var certified, filed []key
	certificates := map[string]*ssh.Certificate{}
	for _, path := range files {
		if certificate, ok := readPublic(path).(*ssh.Certificate); ok {
			certificates[path] = certificate
		} else {
			filed = append(filed, withCertificate(path, readKeyFile(path, user))...)
		}
	}
	for _, path := range files {
		if certificate := certificates[path]; certificate != nil {
			certified = append(certified, certify(path, certificate, slices.Concat(filed, user)))
		}
	}
	return slices.Concat(certified, filed)
}

// withCertificate puts the certificate that lies beside a key's file before the key.
func withCertificate(path string, k key) []key {
	path += "-cert.pub"
	if certificate, ok := readPublic(path).(*ssh.Certificate); ok {
		if certified := certify(path, certificate, []key{k}); certified.signer != nil {
			return []key{certified, k}
		}
	}
	return []key{k}
}

func certify(path string, certificate *ssh.Certificate, keys []key) key {
	if k, ok := find(keys, certificate); ok {
		return k
	}
	if k, ok := find(keys, certificate.Key); ok {
		if held, ok := k.signer.(agentSigner); ok {
			held.certificate = certificate
			return key{source: path, signer: held}
		}
		if signer, err := ssh.NewCertSigner(certificate, k.signer); err == nil {
			return key{source: path, signer: signer}
		}
	}
	return key{problem: "the key of the certificate " + path + " is not at hand: name it in IdentityFile, or load it with `ssh-add`"}
}
