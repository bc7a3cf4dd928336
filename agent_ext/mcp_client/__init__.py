"""The tools of other programs, over MCP. The SDK is imported only when a server is first connected."""
