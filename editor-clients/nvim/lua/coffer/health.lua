local M = {}

function M.check()
  vim.health.start("coffer")
  if vim.fn.has("nvim-0.11") == 0 then
    return vim.health.error("Coffer needs Neovim 0.11 or later.")
  end
  local _, error_message = require("coffer.client").send_request("coffer/ping")
  local client = not error_message and require("coffer.client").get_client()
  if not client then
    return vim.health.error(tostring(error_message))
  end
  vim.health.ok(("Server %s is running: %s"):format(client.server_info.version, vim.fn.exepath(client.config.cmd[1])))
  for _, workspace_folder in ipairs(client.workspace_folders or {}) do
    vim.health.info("Workspace folder: " .. workspace_folder.name)
  end
  vim.health.info("`coffer doctor` checks the index, the model, the files and the agents.")
end

return M
