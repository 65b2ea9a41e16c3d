/*
 * The socket through which a named run is reached from outside. It speaks the agent's protocol, but
 * a client gets one command of its own, and nothing else of the agent.
 *
 * A guest has the caller's user id, and may come to see the socket. So a client first shows a key:
 * a descriptor that can be had only by way of /proc/PID/fd of the run. The kernel opens that to
 * those who could debug the run, which nothing in a user namespace of its own or behind Landlock
 * can.
 */
#pragma once

#include "base/list.h"
#include "base/loop.h"
#include "channel/channel.h"
#include "cli/names.h"

/* In the FLAGS of an ALLOW or a PUBLISH: the client has not waited for the answer. */
#define CONTROL_UNATTENDED 1

struct control;

struct control_ops {
	/* Adds the variables and the folder that a command gets. */
	void (*describe)(struct control *control, struct buf *fields);
	/* ALLOW or PUBLISH. All of `words` apply, or none. */
	int (*change)(struct control *control, uint8_t type, const struct strv *words,
	              struct error *err);
	/* What has been refused so far, as egress_blocked() gives it. Borrowed. */
	json_t *(*blocked)(struct control *control);
};

struct control {
	const struct control_ops *ops;
	struct watch listener;
	struct channel *agent;
	struct list strangers, clients; /* before they have shown the key, and after */
	size_t stranger_count, client_count;
};

/* Clients wait until control_start(). `record` gets what they need, and is written to the slot. */
int control_init(struct control *control, const struct control_ops *ops,
                 const struct name_slot *slot, json_t *record, struct error *err);
void control_start(struct control *control, struct channel *agent);
/* Ends the clients' commands. Before the channel is freed. Harmless on a zeroed one, and twice. */
void control_done(struct control *control);

/* For a client: a socket on which the key has been shown. */
int control_connect(const struct name_slot *slot, struct error *err);
/* Of another process's run. */
bool control_is_suspended(const struct name_slot *slot);
