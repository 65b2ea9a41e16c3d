// Both lines of the official TypeScript MCP client, on stdio and over HTTP. Its argument is hutch.
import assert from "node:assert/strict";
import console from "node:console";
import process from "node:process";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as OlderClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as OlderStdio } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as OlderHttp } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const info = { name: "test", version: "1" };
const stdio = { command: process.argv[2], args: ["mcp"], env: process.env };
const key = { requestInit: { headers: { Authorization: `Bearer ${process.env.E2B_API_KEY}` } } };
const url = (path) => new URL(path, process.env.E2B_API_URL);
const newer = (mode) => new Client(info, { versionNegotiation: { mode } });
const newest = { pin: "2026-07-28" };

for (const [client, transport] of [
  [new OlderClient(info), new OlderStdio(stdio)],
  [new OlderClient(info), new OlderHttp(url("/mcp"), key)],
  [new OlderClient(info), new OlderHttp(url("/mcp/older"), key)],
  [newer("legacy"), new StdioClientTransport(stdio)],
  [newer(newest), new StdioClientTransport(stdio)],
  [newer("auto"), new StreamableHTTPClientTransport(url("/mcp"), key)],
  [newer(newest), new StreamableHTTPClientTransport(url("/mcp/newest"), key)],
]) {
  const run = (code) => client.callTool({ name: "run_code", arguments: { code } });
  await client.connect(transport);
  assert.equal((await client.listTools()).tools.length, 7);
  assert.equal((await run("x")).isError, true);
  await run("x = 42");
  assert.deepEqual((await run("x")).content, [{ type: "text", text: "42" }]);
  const { content } = await run("from PIL import Image; Image.new('RGB', (2, 2))");
  assert.equal(content[0].mimeType, "image/png");
  await client.close();
  console.log("works");
}
