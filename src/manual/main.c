/* Writes the man pages as hutch is built, and completes command lines for shells. */
#include <string.h>

#include "base/log.h"
#include "manual/manual.h"

int main(int argc, char **argv)
{
	struct error err = { -EINVAL,
		             "usage: hutch-manual complete WORD... | pages FOLDER EXTRAS" };

	if (argc > 2 && strcmp(argv[1], "complete") == 0) {
		complete(argv + 2);
		return 0;
	}
	if (argc == 4 && strcmp(argv[1], "pages") == 0 && pages_write(argv[2], argv[3], &err) == 0)
		return 0;
	log_line("%s", err.text);
	return 1;
}
