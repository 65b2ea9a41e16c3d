/* What the parts of hutch-pilot share. There is one of each in the process. */
#pragma once

#include "channel/channel.h"
#include "link/driving.h"
#include "link/link.h"
#include "link/orders.h"
#include "link/piloting.h"

/* main.c. Tells the host why, unless `err` is NULL, and exits, which ends the VMM too. */
_Noreturn void pilot_end(const struct error *err);
/* The guest is up, so channels may reach its agent. */
void pilot_open_for_channels(void);
struct link *pilot_link(void);

/* requests.c. A guest's and a driver's answers move the current request on. */
void requests_take(struct stream *stream, struct frame *request);
int requests_hear_guest(uint8_t type, struct span fields);
void requests_hear_driver(struct span fields, struct fds *fds);
void requests_hear_parked(void);
void requests_end(const struct error *err);
bool guest_may_share(void);

/* driver.c. It ends the pilot when the driver ends, or speaks unasked. */
void driver_begin(void);
void driver_ask(enum driver_request request, struct span fields);
/* Ends the pilot soon, with the driver's account if it has a better one than `err`. */
void driver_inquest(const struct error *err);

/* watchdog.c */
enum vigil {
	/* Each is how many times as long as usual the guest may be silent. */
	VIGIL_NONE = 0, /* for ever: it is not meant to run */
	VIGIL_USUAL = 1,
	VIGIL_STARTING = 5, /* less than the host waits, which could not show its last words */
	VIGIL_SYNCING = 8,
};

/* With the fields of BOOT. */
void watchdog_start(struct span fields);
void watchdog_set_vigil(enum vigil vigil);
/* Even a guest that shows signs of life must get a request done. */
void watchdog_set_busy(bool is_busy);

/* dial.c. All these stay within the pilot's own network, where the gateway's capture is. */
int dial_connection(struct span fields);
int dial_lookup(void);

/* file_servers.c */
int file_servers_begin(void);
/* Returns the socket of a new one. */
int file_servers_start(void);
