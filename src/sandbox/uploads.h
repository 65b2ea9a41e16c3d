/*
 * The archives that clients send for their builds. Each is a file with no name, which only this
 * process holds, so nothing is left of it after a crash. Each tenant has its own.
 */
#pragma once

#include "sandbox/sandbox.h"

#define UPLOAD_TOKEN_SIZE 41

struct upload;

/* The descriptor of what was sent under that hash, or -1. It is borrowed for this turn of the loop.
 */
int upload_find(struct fleet *fleet, const char *hash);
/* Makes a token that lets its bearer send one archive, soon. */
int upload_invite(struct fleet *fleet, const char *hash, char token[UPLOAD_TOKEN_SIZE],
                  struct error *err);
/* NULL if the token is unknown, used or expired. */
struct fleet *upload_fleet_of(const char *token);
/*
 * Uses the token up, and returns a file for that many bytes. The caller must then hand it back to
 * upload_end().
 */
int upload_begin(const char *token, uint64_t bytes, struct upload **out, struct error *err);
/* Takes over `fd`. If it is not whole, the token can be used again. */
void upload_end(struct upload *upload, int fd, bool is_whole);
void fleet_drop_uploads(struct fleet *fleet);
