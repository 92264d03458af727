-- Keeps buffers consistent with the server's commands that move or delete memory files.
local M = {}

--- Returns the loaded buffer of `uri`, without creating one.
---@return integer?
local function find_buffer(uri)
  local path = vim.fn.resolve(vim.uri_to_fname(uri))
  return vim.iter(vim.api.nvim_list_bufs()):find(function(buf)
    return vim.api.nvim_buf_is_loaded(buf) and vim.fn.resolve(vim.api.nvim_buf_get_name(buf)) == path
  end)
end

--- Writes the buffer of `uri` if it is modified. Returns whether no unsaved text remains.
---@param uri string
function M.save_buffer(uri)
  local buf = find_buffer(uri)
  if not buf then
    return true
  end
  vim.api.nvim_buf_call(buf, function()
    -- The server reports a failure, such as a read-only buffer.
    pcall(vim.cmd.update)
  end)
  return not vim.bo[buf].modified
end

--- Shows `target` in each window of `uri`, or an empty buffer if `target` is nil, and deletes the buffer of `uri`.
---@param uri string
---@param target string?
function M.handle_file_moved(uri, target)
  local old_buf, target_buf = find_buffer(uri), target and find_buffer(target)
  if target_buf then
    vim.cmd.checktime(tostring(target_buf))
  end
  if not old_buf then
    return
  end
  local new_buf = target and (target_buf or vim.uri_to_bufnr(target))
  if new_buf then
    vim.bo[new_buf].buflisted = true
  end
  for _, win in ipairs(vim.fn.win_findbuf(old_buf)) do
    vim.api.nvim_win_call(win, function()
      local view = vim.fn.winsaveview()
      vim.cmd(new_buf and "keepalt hide buffer! " .. new_buf or "keepalt hide enew")
      vim.fn.winrestview(view)
    end)
  end
  if vim.bo[old_buf].modified then
    -- The buffer was modified after the save. Its text is kept in an unnamed buffer, which cannot recreate the old file.
    vim.api.nvim_buf_call(old_buf, function()
      vim.cmd("keepalt 0file")
    end)
    vim.notify(("Coffer: text typed during the command is in buffer %d."):format(old_buf), vim.log.levels.WARN)
  else
    vim.api.nvim_buf_delete(old_buf, {})
  end
end

return M
