/* What store.c asks of each kind of store. */
#pragma once

#include "sandbox/store.h"

struct store {
	const struct store_ops *ops;
	void (*secrets_changed)(void *owner);
	void *owner;
};

struct store_ops {
	__typeof__(store_close) *close;
	__typeof__(store_put) *put;
	__typeof__(store_write_secret) *write_secret;
	__typeof__(store_load_secrets) *load_secrets;
	__typeof__(store_read) *read;
	bool is_shared;
};
