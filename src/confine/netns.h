/*
 * A new network namespace, with its loopback up and captured. Making one is the slowest step of a
 * start, so a thread does it while the caller mounts.
 */
#pragma once

#include <pthread.h>

#include "confine/capture.h"

struct netns {
	const struct capture *capture;
	pthread_t thread;
	bool has_thread;
	int fd, dns_fd, tcp_fd;
	int result;
	struct error err;
};

void netns_begin(struct netns *netns, const struct capture *capture);
/* Awaits it, and moves the caller in. The sockets are those of capture_set_up(), or -1. */
int netns_enter(struct netns *netns, int *dns_fd, int *tcp_fd, struct error *err);
