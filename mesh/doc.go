// Package mesh builds services from components that exchange messages.
//
// A Component has a mailbox, and runs its callbacks one at a time, so they need no
// locks. It has timers, and ports that carry typed messages: NewPublisher and Subscribe,
// Serve and NewClient, NewBroker and Work. A port's address selects its route, and the
// application code is the same for all of them:
//
//	tcp://host:port, ipc://path, tls://host:port   direct; any ZeroMQ program can be the peer
//	a bare name                                    resolved through Options.Node, then direct
//	exchange://host:port/topic                     through package exchange's broker, after login
//	store://channel                                broadcast through Options.Node's store
package mesh
