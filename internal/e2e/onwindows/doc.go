// Package onwindows tests a Windows build of the client, under Wine. Each test
// starts its servers on Linux, then runs again as a Windows program that uses them.
//
// They run only with GPUDEV_TEST_RELEASE=1, since they compile every dependency
// again and install Windows anew.
package onwindows
