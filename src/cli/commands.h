/* The subcommands. Each gets the words after its name, and returns the exit code. */
#pragma once

int run_main(char **args);
int exec_main(char **args);
int allow_main(char **args);
int publish_main(char **args);
int ls_main(char **args);
int names_main(char **args);
int template_main(char **args);
int key_main(char **args);
int env_main(char **args);
int doctor_main(char **args);
int policy_main(char **args);

/* These are other programs. They return only if that cannot be started. */
int serve_main(char **args);
int mcp_main(char **args);
int kernel_main(char **args);
int complete_main(char **args);
/* For any subcommand that is a server's client. */
int client_main(char **args);
