/* PID 1 of a guest's kernel (see init.h), or of a pod's container (see pod/pod.h). */
#include <stdlib.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "init/init.h"
#include "init/pod/pod.h"
#include "link/pod.h"

static int conclude_in_pod(int result, const struct error *err)
{
	if (result == 0)
		return 0;
	log_line("%s", err->text);
	file_write(AT_FDCWD, POD_LAST_WORDS, "%s", err->text);
	return 125;
}

int main(int argc, char **argv)
{
	const char *role = getpid() == 1 && argc > 1 ? argv[1] : "";
	struct error err;

	if (strcmp(role, "pod-files") == 0)
		return conclude_in_pod(pod_prepare_files(argv + 2, &err), &err);
	if (strcmp(role, "pod") == 0)
		return conclude_in_pod(pod_become_agent(argv[2], &err), &err);
	if (strcmp(role, "gvisor") == 0)
		init_run(&gvisor_platform);
	/* Linux passes on the words of its command line that it does not know. */
	if (getpid() == 1 && getenv("hutch_link"))
		init_run(&microvm_platform);
	log_line("hutch-init is started by hutch, inside a sandbox's own kernel or its pod");
	return 125;
}
