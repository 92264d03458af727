-- The language client, shared by all buffers.
local config = require("coffer.config")

local M = {}

local TIMEOUT_MS = 20000
local client_id ---@type integer?

local function build_capabilities()
  return vim.tbl_deep_extend("force", vim.lsp.protocol.make_client_capabilities(), {
    workspace = { textDocumentContent = { dynamicRegistration = false }, codeLens = { refreshSupport = true } },
    experimental = { coffer = { prompts = true, files = true } },
  })
end

--- Adds the repository that contains `source` as a workspace folder, which makes it a project of this session.
---@param client vim.lsp.Client
---@param source integer|string A buffer number or a directory.
local function add_workspace_folder(client, source)
  local root = vim.fs.root(source, ".git")
  if not root or not client.initialized then
    return
  end
  for _, workspace_folder in ipairs(client.workspace_folders or {}) do
    if workspace_folder.name == root then
      return
    end
  end
  local workspace_folder = { uri = vim.uri_from_fname(root), name = root }
  client.workspace_folders = vim.list_extend(client.workspace_folders or {}, { workspace_folder })
  client:notify("workspace/didChangeWorkspaceFolders", { event = { added = { workspace_folder }, removed = {} } })
end

---@param client vim.lsp.Client
local function register_autocommands(client)
  local group = vim.api.nvim_create_augroup("coffer.client", {})
  vim.api.nvim_create_autocmd({ "DirChanged", "FocusGained" }, {
    group = group,
    callback = function()
      add_workspace_folder(client, vim.fn.getcwd())
      client:notify("coffer/focused", vim.empty_dict())
    end,
  })
  -- Neovim does not display LSP progress by default.
  vim.api.nvim_create_autocmd("LspProgress", {
    group = group,
    pattern = { "begin", "report" },
    callback = function(event)
      if event.data.client_id == client.id then
        local progress = event.data.params.value
        local line = ("%s… %s  (:Coffer cancel)"):format(progress.title or "Coffer", progress.message or "")
        vim.api.nvim_echo({ { vim.fn.strcharpart(line, 0, vim.v.echospace - 1), "Comment" } }, false, {})
      end
    end,
  })
end

---@return vim.lsp.Client?
local function get_or_start_client()
  local client = client_id and vim.lsp.get_client_by_id(client_id)
  if client and not client:is_stopped() then
    return client
  end
  local cmd = config.get_options().cmd
  if vim.fn.executable(cmd[1]) == 0 then
    return nil
  end
  client_id = vim.lsp.start({
    name = "coffer",
    cmd = cmd,
    root_dir = vim.fs.root(vim.fn.getcwd(), ".git") or vim.fn.getcwd(),
    capabilities = build_capabilities(),
    handlers = require("coffer.handlers"),
    on_init = register_autocommands,
    on_attach = function(attached_client, buf)
      if vim.bo[buf].buftype == "" then
        add_workspace_folder(attached_client, buf)
        require("coffer.lens").render_lenses(attached_client, buf)
      end
    end,
  }, { attach = false })
  return client_id and vim.lsp.get_client_by_id(client_id)
end

--- Waits up to `TIMEOUT_MS` for initialization. Returns the client, or nil and an error message.
---@return vim.lsp.Client?, string?
function M.get_client()
  local client = get_or_start_client()
  if not client then
    return nil, ("`%s` was not found. Install it, or set vim.g.coffer.cmd."):format(config.get_options().cmd[1])
  end
  vim.wait(TIMEOUT_MS, function()
    return client.initialized or client:is_stopped()
  end, 5)
  if not client.initialized or client:is_stopped() then
    return nil, "The server did not start. Run `coffer doctor` for diagnostics."
  end
  return client
end

---@param buf integer
function M.attach_buffer(buf)
  local is_file = vim.bo[buf].buftype == "" and vim.startswith(vim.uri_from_bufnr(buf), "file:")
  local client = is_file and get_or_start_client()
  if client then
    vim.lsp.buf_attach_client(buf, client.id)
  end
end

--- Sends a synchronous request. Returns the result, or nil and an error message.
---@return any, string?
function M.send_request(method, params)
  local client, error_message = M.get_client()
  if not client then
    return nil, error_message
  end
  local reply, request_error = client:request_sync(method, params, TIMEOUT_MS)
  if not reply or reply.err then
    return nil, reply and reply.err.message or request_error
  end
  return reply.result
end

---@param message string?
function M.show_error(message)
  vim.notify("Coffer: " .. tostring(message), vim.log.levels.ERROR)
end

--- Executes `command` asynchronously, because the server may prompt the user while it runs.
---@param command lsp.Command
function M.execute_command(command)
  local client, error_message = M.get_client()
  if not client then
    return M.show_error(error_message)
  end
  client:request("workspace/executeCommand", { command = command.command, arguments = command.arguments }, function(err)
    if err then
      M.show_error(err.message)
    end
  end)
end

return M
