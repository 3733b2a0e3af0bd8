// Package browser tests the dashboard in a real Chromium, on runs of the local provider.
// The browser reaches only loopback, and a console error or a request to another origin fails a test.
//
// To make docs/dashboard.png again, run this in examples/sweep, open the sweep in a window
// 1,280 pixels wide, and press each chart's "Log scale":
//
//	gpudev sweep train.py::run --setup 'python3 train.py' --name line-fit --range lr=log:1e-3:0.03 \
//		--range momentum=uniform:0:0.9 --trials 24 --reuse --stop-early --price local=40 --max-spend 2
package browser
