// Package statsocket serves the JSON of uWSGI's stats socket, for uwsgitop and
// other tools that read it.
//
// Each server appears as one worker. Its harakiri_count is the requests that exceeded
// RequestTimeout, its exceptions are panics, and its avg_rt is the mean since the
// start. rss and vsz are the whole process's, and are 0 except on Linux, as in a
// uWSGI without memory-report. What Baton does not measure, such as the listen
// queue, is omitted.
//
// Any peer that can connect can read the statistics, so prefer a unix socket.
package statsocket
