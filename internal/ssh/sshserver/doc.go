// Package sshserver serves commands, terminals, SFTP and forwarded ports over
// SSH, as the user who runs it. It follows OpenSSH where clients can tell the
// difference: a closed channel kills nothing, and a descendant that holds a
// command's output keeps the channel open after the exit status is sent.
package sshserver
