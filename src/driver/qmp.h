/* QEMU's monitor, which speaks in lines of JSON. */
#pragma once

#include "driver/vm.h"

struct qmp {
	struct vm *vm;
	int fd;
	struct buf in;
	int migration;     /* 1 once one has completed, and -1 if it has failed */
	bool is_finishing; /* a migration, by its last answer */
};

void qmp_done(struct qmp *qmp);
/* `arguments` is a JSON object, or NULL. */
int qmp_call(struct qmp *qmp, const char *command, const char *arguments, struct error *err);
/* Runs "migrate" or "migrate-incoming" on a file, to its end. */
int qmp_migrate(struct qmp *qmp, const char *command, int file_fd, struct error *err);
