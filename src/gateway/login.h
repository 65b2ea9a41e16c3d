/* Logging in to a PostgreSQL server, on a flow's upstream link. postgres.c is the guest's side. */
#pragma once

#include "gateway/flow.h"
#include "gateway/scram.h"

#define POSTGRES_SSL_REQUEST 80877103
/* No message before the login is over has reason to be larger. */
#define POSTGRES_MESSAGE_MAX (16 * KIB)

struct login {
	struct database database; /* our own copy, since the secret may be refreshed meanwhile */
	char *roots;
	struct buf opening; /* the guest's start-up or cancel message */
	bool only_cancels;
	enum {
		LOGIN_DIALLING,
		LOGIN_ASKED_FOR_TLS,
		LOGIN_IN_HANDSHAKE,
		LOGIN_AUTHENTICATING,
	} state;
	enum {
		SCRAM_UNUSED,
		SCRAM_UNDER_WAY,
		SCRAM_VERIFIED
	} scram_state;
	struct scram scram;
	bool is_bound;
	unsigned messages;
};

/*
 * 1 when the next message from the server, still in `upstream.in`, is for the guest: its consent or
 * its refusal. 0 until then, or a negative errno.
 */
int login_step(struct flow *flow, struct login *login, struct error *err);
void login_done(struct login *login);

/* Consumes one message that has a type, or nothing: -EAGAIN or -EMSGSIZE. */
int postgres_take_message(struct span *in, uint8_t *type, struct span *body);
void postgres_add_message(struct buf *out, char type, struct span body);
