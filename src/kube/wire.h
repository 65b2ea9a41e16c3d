/* Connections to an API server. Each carries one exchange at a time, and is kept for the next. */
#pragma once

#include "base/inet.h"
#include "base/list.h"
#include "base/worker.h"
#include "http/request.h"
#include "kube/login.h"

#define KUBE_ADDRESSES_MAX 8

struct kube_wire;

struct kube_wire_ops {
	/* Consumes what it can use of the body so far. False ends the exchange, with -ECANCELED. */
	bool (*body)(void *owner, const struct http_request *head, struct buf *body);
	/* `head` is NULL if `err` is not. The owner's wire is gone. */
	void (*ended)(void *owner, const struct http_request *head, struct span body,
	              const struct error *err);
};

struct kube_addresses {
	union socket_address items[KUBE_ADDRESSES_MAX];
	size_t count;
};

struct kube_wires {
	struct kube_login *login;
	struct list idle;
	/* The name is looked up again, off the loop, once all of its addresses have failed. */
	struct kube_addresses addresses, fresh;
	size_t failures;
	struct worker *worker;
	struct job lookup;
	bool is_looking_up;
};

/* Afterwards, even on failure, kube_wires_done() is due. */
int kube_wires_init(struct kube_wires *wires, struct kube_login *login, struct error *err);
void kube_wires_done(struct kube_wires *wires);
void kube_wires_drop_idle(struct kube_wires *wires);

/* Callbacks come only from the event loop. */
struct kube_wire *kube_wire_send(struct kube_wires *wires, struct span request,
                                 const struct kube_wire_ops *ops, void *owner);
/* Abandons its exchange. Accepts NULL. */
void kube_wire_close(struct kube_wire *wire);
