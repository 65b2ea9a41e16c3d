/* What the parts of hutch-sidecar share. There is one of each in the process. */
#pragma once

#include "base/strv.h"
#include "http/pinned.h"
#include "link/link.h"
#include "link/pod.h"

#define KEY_FILE POD_IDENTITY "/key"

/* main.c. Ends the pod, whose agent follows. `words` go into its status. */
_Noreturn void sidecar_end(int code, const char *words);

/* prepare.c. Gives the fingerprint of the pod's new key. */
int prepare_pod(struct sha256_text *out, struct error *err);

/* fence.c. Does the NetworkPolicy hold for this pod yet? It may come a while after the pod. */
enum fence {
	FENCE_UNKNOWN,
	FENCE_CLOSED,
	FENCE_OPEN, /* still, after `patience_ms` */
};
/* It goes on looking, and calls `settled` at each change. */
int fence_begin(uint64_t patience_ms, void (*settled)(void), struct error *err);
enum fence fence_state(void);

/* workload.c: the template's container. `ready` is called once its agent is. */
int workload_await(void (*ready)(void), struct error *err);
/* Its data is NULL until then. */
struct span workload_image_fields(void);
/* Returns a socket, whose other end the agent has. */
int workload_open_channel(void);
/* Ends all in it but the agent. */
void workload_cull(void);
/* Ends the pod, as soon as all in it have ended. */
void workload_end(void);

/* usage.c. Takes over the folder, which may be -1. */
void usage_begin(int cgroup_fd);
/* `tell` is called when a limit has struck, and after usage_look_closely(). */
int usage_watch(const struct limits *limits, void (*tell)(void), struct error *err);
struct measures usage_measure(void);
void usage_look_closely(void);

/* disk.c. `was_wanted` is set for the weighing that follows a true disk_weigh_now(). */
int disk_watch(uint64_t most, void (*weighed)(uint64_t bytes, bool has_grown, bool was_wanted),
               struct error *err);
bool disk_weigh_now(void);
/* Is such a weighing still to end? */
bool disk_is_awaited(void);

/* names.c: DNS, and the connections that follow it. */
int names_begin(struct error *err);
void names_allow(const struct strv *patterns);

/* servers.c: the links. Only the holder of the key `trusted` gets one. */
int servers_listen(const struct sha256_text *trusted, struct error *err);
/* Answers those that wait, if agent and fence are ready by now. */
void servers_go_on(void);
/* Takes over the socket. */
void servers_carry_out(const char *name, uint16_t port, int fd);
